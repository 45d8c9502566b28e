// Exact NMS of a few long lists by the whole GPU. Two kernels take turns: one block per list
// settles a batch and ranks the next, then all blocks test that batch's overlaps. The workspace
// holds one batch, however long the list is.
//
// Lists has list(i), which gives a List as in suppress_in_block.cuh.
#pragma once

#include "kernels/overlap.cuh"
#include "kernels/ranking.cuh"
#include "kernels/survivors.cuh"

namespace trtsurgeon::kernels {
namespace grid {

constexpr int kThreads = 1024;
constexpr int kItems = 2;
using BatchRanking = Ranking<kThreads, kItems>;
constexpr int kBatch = BatchRanking::kCapacity;
constexpr int kSlice = 128;  // a block tests this many candidates against as many boxes at a time
constexpr int kBatchSlices = kBatch / kSlice;
constexpr int kMaxKeptSlices = 128;

struct State {
  Batch batch;
  int indices[kBatch];
  Box boxes[kBatch];
  bool suppressedEarlier[kBatch];
  WordSet words[kBatch];
  unsigned suppressors[kBatch / kWarpSize][kBatch];
};

struct Results {
  int* kept;    // [lists, capacity]
  int* counts;  // [lists]
  int capacity;
};

template <class Lists>
__global__ void __launch_bounds__(kThreads)
    advanceKernel(__grid_constant__ Lists const lists, State* states, Results results, bool first) {
  __shared__ BatchRanking ranking;
  __shared__ Survivors<kThreads, kItems> survivors;
  State& state = states[blockIdx.x];
  Batch batch = first ? Batch{0, 0} : state.batch;
  if (!first && batch.count == 0) return;
  auto const list = lists.list(blockIdx.x);
  int const limit = list.limit();
  int count = first ? 0 : results.counts[blockIdx.x];

  if (!first) {
    Contender contenders[kItems];
    for (int i = 0; i < kItems; ++i) {
      int const at = i * kThreads + threadIdx.x;
      bool const open = at < batch.count && !state.suppressedEarlier[at];
      contenders[i] = {open, open ? state.words[at] : 0};
    }
    survivors.settle(contenders, [&](int at, int word) { return state.suppressors[word][at]; });
    int* const kept = results.kept + int64_t{results.capacity} * blockIdx.x;
    for (int at = threadIdx.x; at < batch.count; at += kThreads) {
      if (!survivors.isKept(at)) continue;
      int const place = count + survivors.keptBefore(at);
      if (place < limit) kept[place] = state.indices[at];
    }
    count = min(count + survivors.total(), limit);
  }

  batch = batch.rest != kNoKey && count < limit
              ? ranking.next([&](int i) { return list.key(i); }, list.size(), batch.rest)
              : Batch{0, kNoKey};
  for (int at = threadIdx.x; at < batch.count; at += kThreads) {
    int const index = indexOf(ranking.keys[at]);
    state.indices[at] = index;
    state.boxes[at] = list.box(index);
    state.suppressedEarlier[at] = false;
    state.words[at] = 0;
  }
  if (threadIdx.x == 0) state.batch = batch, results.counts[blockIdx.x] = count;
}

// Along y, the first blocks take slices of the batch itself and the others the boxes kept so far.
template <class Lists>
__global__ void __launch_bounds__(kSlice)
    overlapKernel(__grid_constant__ Lists const lists, State* states, Results results) {
  __shared__ BoxTile<kSlice> tile;
  State& state = states[blockIdx.z];
  int const candidates = state.batch.count;
  if (blockIdx.x * kSlice >= candidates) return;
  auto const list = lists.list(blockIdx.z);
  float const threshold = list.iouThreshold();
  int const me = threadIdx.x;
  int const at = blockIdx.x * kSlice + me;
  Box const box = at < candidates ? state.boxes[at] : Box{};

  if (blockIdx.y < kBatchSlices) {
    if (blockIdx.y > blockIdx.x) return;
    int const first = blockIdx.y * kSlice;
    tile.put(me, first + me < candidates ? state.boxes[first + me] : Box{});
    __syncthreads();
    WordSet words = 0;
    for (int word = 0; word < kSlice / kWarpSize; ++word) {
      unsigned const bits = tile.suppressors(box, word, at - first, threshold);
      if (bits == 0) continue;
      state.suppressors[first / kWarpSize + word][at] = bits;
      words |= WordSet{1} << (first / kWarpSize + word);
    }
    if (words != 0) atomicOr(&state.words[at], words);
    return;
  }

  int const count = results.counts[blockIdx.z];
  int const* const kept = results.kept + int64_t{results.capacity} * blockIdx.z;
  int const step = (gridDim.y - kBatchSlices) * kSlice;
  bool suppressed = false;
  for (int first = (blockIdx.y - kBatchSlices) * kSlice; first < count; first += step) {
    if (first + me < count) tile.put(me, list.box(kept[first + me]));
    __syncthreads();
    suppressed = suppressed || tile.suppresses(box, min(count - first, kSlice), threshold);
    __syncthreads();
  }
  if (suppressed) state.suppressedEarlier[at] = true;
}

// The host cannot know when a list is done, so it launches for the longest; the rest return at
// once.
template <class Lists>
void suppress(Lists const& lists, int listCount, int listSize, State* states, Results results,
              cudaStream_t stream) {
  advanceKernel<<<listCount, kThreads, 0, stream>>>(lists, states, results, true);
  for (int64_t round = 0; round * BatchRanking::kLeastBatch < listSize; ++round) {
    int64_t const mostKept = std::min<int64_t>(round * kBatch, results.capacity);
    unsigned const keptSlices = std::min<unsigned>(blocksFor(mostKept, kSlice), kMaxKeptSlices);
    dim3 const blocks(kBatchSlices, kBatchSlices + keptSlices, listCount);
    overlapKernel<<<blocks, kSlice, 0, stream>>>(lists, states, results);
    advanceKernel<<<listCount, kThreads, 0, stream>>>(lists, states, results, false);
  }
}

}  // namespace grid
}  // namespace trtsurgeon::kernels
