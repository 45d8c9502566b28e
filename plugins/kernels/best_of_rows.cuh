// The best k of each row, for several lists of rows in the same launches. A long row is cut into
// slices, and a block shortlists the best of each; for a very long row that is done twice. Then one
// block sorts the best k of what is left.
//
// A Source reads a row's places, in any order, as `Key key(fetch(row, place), place)`. The value
// behind a key's index lies in its `Floats values`, at `offsetOf(row, index)`.
#pragma once

#include "kernels/ranking.cuh"
#include "kernels/top_k.h"

namespace trtsurgeon::kernels::best_of_rows {

constexpr int kThreads = 1024;
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
constexpr int kBlocksPerSm = 2;
#else
constexpr int kBlocksPerSm = 1;  // the others hold fewer than 2048 threads
#endif
constexpr int kShortestSlice = 4096, kLongSlice = 32768, kMostSlices = 256;

template <class Source>
struct List {
  Source source;
  TopKShape shape;
  TopKOutputs outputs;  // the lists share their rows; each has one column of the counts
  int64_t outputPitch = shape.k;

  // What is left of every row: its shortlists or, with null keys, all of it.
  Key* keys = nullptr;
  int size = shape.length;
  // This round's cut, if it has more than one slice.
  int slices = 1;
  Key* shortlists = nullptr;

  // Calls `use` with the keys of a row from its place `first` on.
  template <class Use>
  __device__ auto withKeys(int row, int first, Use use) const {
    if (keys) return use([from = keys + int64_t{row} * size + first](int i) { return from[i]; });
    return use(inTwoSteps([&](int i) { return source.fetch(row, first + i); },
                          [&](auto fetched, int i) { return source.key(fetched, first + i); }));
  }
};

// A load that waits for no conversion.
__device__ inline unsigned loadBits(Floats values, int64_t at) {
  return values.precision == Precision::Half ? static_cast<uint16_t const*>(values.data)[at]
                                             : static_cast<unsigned const*>(values.data)[at];
}

__device__ inline float fromBits(Floats values, unsigned bits) {
  return values.precision == Precision::Half ? __half2float(__ushort_as_half(bits))
                                             : __uint_as_float(bits);
}

template <class Source, int kMost>
struct Lists {
  List<Source> lists[kMost];
  int count;

  List<Source>* begin() { return lists; }
  List<Source>* end() { return lists + count; }
  __device__ List<Source> const& ofThisBlock() const { return lists[kMost == 1 ? 0 : blockIdx.y]; }
};

template <class AllLists>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    sliceKernel(__grid_constant__ AllLists const all) {
  __shared__ Selection<kThreads> selection;
  auto const& list = all.ofThisBlock();
  int const slices = list.slices, row = blockIdx.x / slices;
  if (slices == 1 || row >= list.shape.rows) return;
  int const k = list.shape.k, room = roomFor(k);
  int const first = int64_t{list.size} * (blockIdx.x % slices) / slices;
  int const end = int64_t{list.size} * (blockIdx.x % slices + 1) / slices;
  Key* const shortlist = list.shortlists + int64_t{room} * blockIdx.x;
  int const count = list.withKeys(row, first, [&](auto keys) {
    return selection.next(keys, end - first, 0, shortlist, k, room).count;
  });
  for (int place = count + threadIdx.x; place < room; place += kThreads) shortlist[place] = kNoKey;
}

template <class Bits, class AllLists>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    rowKernel(__grid_constant__ AllLists const all) {
  __shared__ Ranking<kThreads, 2> ranking;
  auto const& list = all.ofThisBlock();
  int const k = list.shape.k, row = blockIdx.x;
  auto const* const source = static_cast<Bits const*>(list.source.values.data);
  auto* const values = static_cast<Bits*>(list.outputs.values) + row * list.outputPitch;
  int* const indices = list.outputs.indices + row * list.outputPitch;
  int count = 0;
  for (Batch batch{0, 0}; batch.rest != kNoKey && count < k;) {
    batch = list.withKeys(
        row, 0, [&](auto keys) { return ranking.next(keys, list.size, batch.rest, k - count); });
    int const taken = min(batch.count, k - count);
    for (int i = threadIdx.x; i < taken; i += kThreads) {
      int const index = indexOf(ranking.keys[i]);
      values[count + i] = source[list.source.offsetOf(row, index)];
      indices[count + i] = index;
    }
    count += taken;
  }
  for (int place = count + threadIdx.x; place < k; place += kThreads) {
    values[place] = 0;
    indices[place] = 0;
  }
  if (threadIdx.x == 0) list.outputs.counts[int64_t{row} * all.count] = count;
}

// Gives this step and the next about as many keys per block, unless that leaves the GPU idle.
inline int sliceCount(int size, int k) {
  if (k == 0) return 1;
  int const balanced = std::min(static_cast<int>(std::sqrt(size / k)), size / kShortestSlice);
  if (balanced < 4) return 1;
  return std::max(balanced, std::min({size / kLongSlice, size / k / 8, kMostSlices}));
}

// Calls step(most slices) for each round of slices, and leaves in `all` what is left after them.
template <class AllLists, class Step>
void narrow(AllLists& all, Arena& arena, Step step) {
  for (int round = 0; round < 2; ++round) {
    int most = 1;
    for (auto& list : all) {
      list.slices = round == 0 || list.size > kLongSlice ? sliceCount(list.size, list.shape.k) : 1;
      if (list.slices == 1) continue;
      list.shortlists =
          arena.take<Key>(int64_t{list.shape.rows} * list.slices * roomFor(list.shape.k));
      most = std::max(most, list.slices);
    }
    if (most == 1) return;
    step(most);
    for (auto& list : all) {
      if (list.slices == 1) continue;
      list.keys = list.shortlists;
      list.size = list.slices * roomFor(list.shape.k);
    }
  }
}

template <class AllLists>
size_t workspaceBytes(AllLists all) {
  Arena arena(nullptr);
  narrow(all, arena, [](int) {});
  return arena.used();
}

// All lists have the same number of rows, and the same precision.
template <class AllLists>
cudaError_t launch(AllLists all, void* workspace, cudaStream_t stream) {
  int const rows = all.lists[0].shape.rows;
  if (rows == 0) return cudaSuccess;
  Arena arena(workspace);
  narrow(all, arena, [&](int slices) {
    sliceKernel<<<dim3(rows * slices, all.count), kThreads, 0, stream>>>(all);
  });
  bool const half = all.lists[0].source.values.precision == Precision::Half;
  auto const kernel = half ? rowKernel<uint16_t, AllLists> : rowKernel<uint32_t, AllLists>;
  kernel<<<dim3(rows, all.count), kThreads, 0, stream>>>(all);
  return cudaGetLastError();
}

}  // namespace trtsurgeon::kernels::best_of_rows
