// Exact NMS of a few long lists by the whole GPU. Three kernels take turns: one block per list
// settles a batch and selects the next, then all blocks sort that batch and test its overlaps. The
// workspace holds one batch, however long the list is.
//
// Lists has list(i), which gives a List as in suppress_in_block.cuh.
#pragma once

#include "kernels/overlap.cuh"
#include "kernels/ranking.cuh"
#include "kernels/survivors.cuh"

namespace trtsurgeon::kernels {
namespace grid {

constexpr int kMostLists = 16;
constexpr int kThreads = 1024;
constexpr int kItems = 8;
constexpr int kLargestBatch = kThreads * kItems;
constexpr int kSlice = 128;  // a block tests this many candidates against as many boxes at a time
constexpr int kSortWarps = 16;
constexpr int kMostOverlapBlocks = 2048;
using BatchSurvivors = Survivors<kThreads, kItems, kSlice / kWarpSize>;
using SliceBits = BatchSurvivors::Slice;

// The work on a batch grows with its square, so more lists get smaller ones.
inline int batchRoom(int lists, int listSize) {
  int const most = kLargestBatch / (lists == 1 ? 1 : lists <= 4 ? 2 : 4);
  return ceilDiv(std::min(listSize, most), kSlice) * kSlice;
}

struct Candidate {
  Box box;
  int index;
  bool suppressedEarlier;
};

// Each array holds the batches of all lists, one after another.
struct Batches {
  int room = 0;
  Batch* heads = nullptr;
  Key* keys = nullptr;              // in no order
  Candidate* candidates = nullptr;  // best first, as are the rest
  SliceSet* slices = nullptr;
  SliceBits* suppressors = nullptr;  // the lower triangle of tiles; written only where not empty

  Batches() = default;

  Batches(int lists, int listSize, Arena& arena) : room(batchRoom(lists, listSize)) {
    heads = arena.take<Batch>(lists);
    keys = arena.take<Key>(lists * room);
    candidates = arena.take<Candidate>(lists * room);
    slices = arena.take<SliceSet>(lists * room);
    suppressors = arena.take<SliceBits>(lists * tilesBefore(room / kSlice) * kSlice);
  }

  __device__ SliceBits& suppressorsOf(int list, int at, int slice) const {
    int const tile = list * tilesBefore(room / kSlice) + tilesBefore(at / kSlice) + slice;
    return suppressors[tile * kSlice + at % kSlice];
  }
};

struct Results {
  int* kept;    // [lists, capacity]
  int* counts;  // [lists]
  int capacity;
};

template <class Lists>
__global__ void __launch_bounds__(kThreads)
    advanceKernel(__grid_constant__ Lists const lists, Batches batches, Results results,
                  bool first) {
  __shared__ Selection<kThreads> selection;
  __shared__ BatchSurvivors survivors;
  Batch batch = first ? Batch{0, 0} : batches.heads[blockIdx.x];
  if (!first && batch.count == 0) return;
  auto const list = lists.list(blockIdx.x);
  int const limit = list.limit();
  int const start = blockIdx.x * batches.room;
  int count = first ? 0 : results.counts[blockIdx.x];

  if (!first) {
    Candidate const* const candidates = batches.candidates + start;
    Contender contenders[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      int const at = i * kThreads + threadIdx.x;
      contenders[i] = at < batch.count
                          ? Contender{!candidates[at].suppressedEarlier, batches.slices[start + at]}
                          : Contender{};
    }
    survivors.settle(contenders, [&](int at, int slice) {
      return batches.suppressorsOf(blockIdx.x, at, slice);
    });
    int* const kept = results.kept + int64_t{results.capacity} * blockIdx.x;
    for (int at = threadIdx.x; at < batch.count; at += kThreads) {
      int const place = count + survivors.keptBefore(at);
      if (survivors.isKept(at) && place < limit) kept[place] = candidates[at].index;
    }
    count = min(count + survivors.total(), limit);
  }

  batch = batch.rest != kNoKey && count < limit
              ? selection.next([&](int i) { return list.key(i); }, list.size(), batch.rest,
                               batches.keys + start, mostOf(batches.room), batches.room)
              : Batch{0, kNoKey};
  if (threadIdx.x == 0) batches.heads[blockIdx.x] = batch, results.counts[blockIdx.x] = count;
}

// A block finds the places of 32 keys. Each of its warps counts among a share of the others.
template <class Lists>
__global__ void __launch_bounds__(kSortWarps* kWarpSize)
    sortKernel(__grid_constant__ Lists const lists, Batches batches) {
  constexpr int kShare = 8 * kWarpSize;
  __shared__ alignas(16) Key shares[kSortWarps][kShare];
  __shared__ int below[kSortWarps][kWarpSize];
  int const count = batches.heads[blockIdx.y].count;
  if (blockIdx.x * kWarpSize >= count) return;
  int const start = blockIdx.y * batches.room;
  Key const* const keys = batches.keys + start;
  int const warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  int const at = blockIdx.x * kWarpSize + lane;
  Key const key = at < count ? keys[at] : kNoKey;
  bool const writes = warp == 0 && at < count;
  Box const box = writes ? lists.list(blockIdx.y).box(indexOf(key)) : Box{};

  int place = 0;
  int const end = count * (warp + 1) / kSortWarps;
  for (int first = count * warp / kSortWarps; first < end; first += kShare) {
#pragma unroll
    for (int i = 0; i < kShare; i += kWarpSize) {
      if (first + i + lane < end) shares[warp][i + lane] = keys[first + i + lane];
    }
    __syncwarp();
    place += countBelow(key, shares[warp], min(end - first, kShare));
    __syncwarp();
  }
  below[warp][lane] = place;
  __syncthreads();
  if (!writes) return;
  for (int other = 1; other < kSortWarps; ++other) place += below[other][lane];
  batches.candidates[start + place] = {box, indexOf(key), false};
  batches.slices[start + place] = 0;
}

// Tests each slice of the batch against the slices up to it, and against the boxes kept so far.
template <class Lists>
__global__ void __launch_bounds__(kSlice)
    overlapKernel(__grid_constant__ Lists const lists, Batches batches, Results results) {
  __shared__ BoxTile<kSlice> tile;
  int const count = batches.heads[blockIdx.y].count;
  int const keptCount = results.counts[blockIdx.y];
  int const rows = ceilDiv(count, kSlice);
  int const tasks = tilesBefore(rows) + rows * ceilDiv(keptCount, kSlice);
  auto const list = lists.list(blockIdx.y);
  float const threshold = list.iouThreshold();
  int const start = blockIdx.y * batches.room;
  Candidate* const candidates = batches.candidates + start;
  int const* const kept = results.kept + int64_t{results.capacity} * blockIdx.y;
  int const me = threadIdx.x;

  for (int task = blockIdx.x; task < tasks; task += gridDim.x) {
    bool const inBatch = task < tilesBefore(rows);
    int const row = inBatch ? rowOfTile(task) : (task - tilesBefore(rows)) % rows;
    int const slice = inBatch ? task - tilesBefore(row) : (task - tilesBefore(rows)) / rows;
    int const at = row * kSlice + me, first = slice * kSlice;
    Suspect const suspect(at < count ? candidates[at].box : Box{}, threshold);
    Box rival{};
    if (first + me < (inBatch ? count : keptCount)) {
      rival = inBatch ? candidates[first + me].box : list.box(kept[first + me]);
    }
    tile.put(me, rival);
    __syncthreads();
    if (at < count && inBatch) {
      SliceBits bits;
      unsigned any = 0;
#pragma unroll
      for (int word = 0; word < SliceBits::kLanes; ++word) {
        any |= bits.lane[word] = tile.suppressors(suspect, word, at - first);
      }
      if (any != 0) {
        batches.suppressorsOf(blockIdx.y, at, slice) = bits;
        atomicOr(&batches.slices[start + at], SliceSet{1} << slice);
      }
    } else if (at < count && suppresses(tile, suspect, min(keptCount - first, kSlice))) {
      candidates[at].suppressedEarlier = true;
    }
    __syncthreads();
  }
}

// The host cannot know when a list is done, so it launches for the longest; the rest return at
// once.
template <class Lists>
void suppress(Lists const& lists, int listCount, int listSize, Batches const& batches,
              Results results, cudaStream_t stream) {
  int const room = batches.room, rows = room / kSlice;
  advanceKernel<<<listCount, kThreads, 0, stream>>>(lists, batches, results, true);
  for (int64_t taken = 0, round = 0; taken < listSize; ++round) {
    int64_t const mostKept = std::min<int64_t>(round * room, results.capacity);
    int64_t const tasks = tilesBefore(rows) + rows * ceilDiv(mostKept, kSlice);
    dim3 const sorters(room / kWarpSize, listCount);
    dim3 const testers(std::min<int64_t>(tasks, kMostOverlapBlocks / listCount), listCount);
    sortKernel<<<sorters, kSortWarps * kWarpSize, 0, stream>>>(lists, batches);
    overlapKernel<<<testers, kSlice, 0, stream>>>(lists, batches, results);
    advanceKernel<<<listCount, kThreads, 0, stream>>>(lists, batches, results, false);
    taken += listSize - taken <= room ? room : mostOf(room);
  }
}

}  // namespace grid
}  // namespace trtsurgeon::kernels
