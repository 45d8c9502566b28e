// The best k of each row, for several lists of rows in the same launches. One block sorts them.
//
// A long row is narrowed first. It is dealt into a few thousand groups, and each names one good
// key, its peak. No key beyond the k-th peak can be among the best, which rules out all but little
// over k by a look at their values. What is left of each slice of the row goes on a shortlist.
//
// A Source has its values in a StoredRows named `stored`, and gives:
//   ofRow(row)                              a copy of itself that reads that row
//   fetch(place), key(fetched, place)       the key of a place
//   placeOf(index)                          where the index of a key lies
//   merit(value), leastMerit(key)           no value of less merit has a key up to that one
#pragma once

#include "kernels/early_launch.cuh"
#include "kernels/ranking.cuh"
#include "kernels/stored_rows.cuh"
#include "kernels/top_k.h"

namespace trtsurgeon::kernels::best_of_rows {

constexpr int kPeakThreads = 256, kSliceThreads = 1024, kRowThreads = 1024;
constexpr int kPeakLoads = 4, kSliceLoads = 2, kRowLoads = 4;  // in flight in each thread
constexpr int kMostSlices = 128;

struct Narrowing {
  int slices = 0;  // none for a short row
  int groups = 0;
  int groupThreads = 1;  // a power of two, up to a warp
  int room;              // of a shortlist, with its last place for its count
  int64_t rowKeys;
  Key* keys;  // for each row, its shortlists and then its peaks

  __device__ Key* shortlist(int row, int slice) const {
    return keys + row * rowKeys + int64_t{slice} * room;
  }
  __device__ Key& count(int row, int slice) const { return shortlist(row, slice)[room - 1]; }
  __device__ Key* peaks(int row) const { return shortlist(row, slices); }
};

template <class Source>
struct List {
  Source source;
  TopKShape shape;
  TopKOutputs outputs;  // the lists share their rows; each has one column of the counts
  int64_t outputPitch = shape.k;
  Narrowing narrowing = {};
};

template <class Source, int kMost>
struct Lists {
  List<Source> lists[kMost];
  int count;

  List<Source>* begin() { return lists; }
  List<Source>* end() { return lists + count; }
  __device__ List<Source> const& ofThisBlock() const { return lists[kMost == 1 ? 0 : blockIdx.y]; }
};

// Visits the keys of those values of a pack that have no less than `leastMerit`.
template <class Source, class Visit>
__device__ void visitPack(Source const& source, int pack, uint4 bits, float leastMerit,
                          Visit visit) {
  auto const values = source.stored.valuesOf(bits);
  auto const [first, count] = source.stored.placesOf(pack);
  unsigned lanes = 0;
#pragma unroll
  for (int lane = 0; lane < values.kLanes; ++lane) {
    if (!(source.merit(values.lane[lane]) < leastMerit)) lanes |= 1 << lane;
  }
  for (lanes &= (1 << count) - 1; lanes != 0; lanes &= lanes - 1) {
    int const place = first + __ffs(lanes) - 1;
    visit(source.key(source.fetch(place), place));
  }
}

// Groups take turns along the row, so that good values which lie together fall into many.
template <class AllLists>
__global__ void __launch_bounds__(kPeakThreads)
    peakKernel(__grid_constant__ AllLists const all, int rowBlocks) {
  admitNextKernel();
  auto const& list = all.ofThisBlock();
  Narrowing const& narrowing = list.narrowing;
  unsigned const threads = narrowing.groups * narrowing.groupThreads;
  unsigned const blockStart = blockIdx.x % rowBlocks * kPeakThreads;
  if (blockStart >= threads) return;
  unsigned const thread = blockStart + threadIdx.x;
  int const row = blockIdx.x / rowBlocks;
  auto const source = list.source.ofRow(row);
  unsigned const packs = thread < threads ? source.stored.packs() : 0;

  unsigned best = thread;
  float bestMerit = -INFINITY;
  visitInTwoSteps<kPeakLoads>(
      thread, threads, packs, [&](int pack) { return source.stored.packAt(pack); },
      [&](uint4 bits, int pack) {
        auto const values = source.stored.valuesOf(bits);
        int const count = source.stored.placesOf(pack).count;
        float merit = -INFINITY;
#pragma unroll
        for (int lane = 0; lane < values.kLanes; ++lane) {
          if (lane < count) merit = fmaxf(merit, source.merit(values.lane[lane]));
        }
        if (merit > bestMerit) best = pack, bestMerit = merit;
      });
  Key peak = kNoKey;
  if (best < packs) {
    visitPack(source, best, source.stored.packAt(best), bestMerit,
              [&](Key key) { peak = min(peak, key); });
  }
  peak = lowestInWarp(peak, narrowing.groupThreads);
  if (thread < threads && thread % narrowing.groupThreads == 0) {
    narrowing.peaks(row)[thread / narrowing.groupThreads] = peak;
  }
}

template <class AllLists>
__global__ void __launch_bounds__(kSliceThreads, 1)
    sliceKernel(__grid_constant__ AllLists const all, int rowBlocks) {
  __shared__ Selection<kSliceThreads> selection;
  takeTurn();
  auto const& list = all.ofThisBlock();
  Narrowing const& narrowing = list.narrowing;
  int const slices = narrowing.slices, slice = blockIdx.x % rowBlocks, row = blockIdx.x / rowBlocks;
  if (slice >= slices) return;
  int const k = list.shape.k, room = narrowing.room - 1;

  // Every block finds the same bound, sooner than a launch of its own would.
  Key const* const peaks = narrowing.peaks(row);
  Key const bound = selection.bound([=](int i) { return peaks[i]; }, narrowing.groups, k, room);

  auto const source = list.source.ofRow(row);
  float const leastMerit = source.leastMerit(bound);
  int64_t const packs = source.stored.packs();
  int const first = packs * slice / slices, end = packs * (slice + 1) / slices;
  auto const fetch = [&](int i) { return source.stored.packAt(first + i); };
  auto const withinBound = inTwoSteps<kSliceLoads>(fetch, [&](uint4 bits, int i, auto visit) {
    visitPack(source, first + i, bits, leastMerit,
              [&](Key key) { visit(key < bound ? key : kNoKey); });
  });
  Key* const shortlist = narrowing.shortlist(row, slice);
  int const count = selection.next(withinBound, end - first, 0, shortlist, k, room).count;
  if (threadIdx.x == 0) narrowing.count(row, slice) = count;
}

// A row's shortlists as one list. Lives in shared memory; the whole block calls open().
class JoinedShortlists {
 public:
  // Returns the size.
  __device__ int open(Narrowing const& narrowing, int row) {
    int const count = threadIdx.x < narrowing.slices ? narrowing.count(row, threadIdx.x) : 0;
    int start, size;
    Scan(scan_).ExclusiveSum(count, start, size);
    if (threadIdx.x < kMostSlices) starts_[threadIdx.x] = start;
    __syncthreads();
    return size;
  }

  __device__ Key key(Key const* firstShortlist, int room, int i) const {
    int slice = 0;
#pragma unroll
    for (int step = kMostSlices / 2; step > 0; step /= 2) {
      if (starts_[slice + step] <= i) slice += step;
    }
    return firstShortlist[slice * room + (i - starts_[slice])];
  }

 private:
  using Scan = cub::BlockScan<int, kRowThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  Scan::TempStorage scan_;
  int starts_[kMostSlices];
};

template <class AllLists>
__global__ void __launch_bounds__(kRowThreads, 1) rowKernel(__grid_constant__ AllLists const all) {
  __shared__ Ranking<kRowThreads, 2> ranking;
  __shared__ JoinedShortlists shortlists;
  awaitPreviousKernel();
  auto const& list = all.ofThisBlock();
  int const k = list.shape.k, row = blockIdx.x;
  auto const source = list.source.ofRow(row);
  bool const narrowed = list.narrowing.slices > 0;
  int const size = narrowed ? shortlists.open(list.narrowing, row) : list.shape.length;
  Key const* const firstShortlist = list.narrowing.shortlist(row, 0);
  int const room = list.narrowing.room;
  auto const next = [&](Key first, int wanted) {
    if (narrowed) {
      auto const shortlisted = [&](int i) { return shortlists.key(firstShortlist, room, i); };
      return ranking.next(shortlisted, size, first, wanted);
    }
    auto const wholeRow = inTwoSteps<kRowLoads>(
        [&](int place) { return source.fetch(place); },
        [&](auto fetched, int place, auto visit) { visit(source.key(fetched, place)); });
    return ranking.next(wholeRow, size, first, wanted);
  };
  using T = decltype(source.stored.at(0));
  T* const values = static_cast<T*>(list.outputs.values) + row * list.outputPitch;
  int* const indices = list.outputs.indices + row * list.outputPitch;
  int count = 0;
  for (Batch batch{0, 0}; batch.rest != kNoKey && count < k;) {
    batch = next(batch.rest, k - count);
    int const taken = min(batch.count, k - count);
    for (int i = threadIdx.x; i < taken; i += kRowThreads) {
      int const index = indexOf(ranking.keys[i]);
      values[count + i] = source.stored.at(source.placeOf(index));
      indices[count + i] = index;
    }
    count += taken;
  }
  for (int place = count + threadIdx.x; place < k; place += kRowThreads) {
    values[place] = T{};
    indices[place] = 0;
  }
  if (threadIdx.x == 0) list.outputs.counts[int64_t{row} * all.count] = count;
}

// A row's workspace, counted in shortlists. Engines store its size, so it can never grow.
inline int roomsFor(int length, int k) {
  if (k == 0) return 0;
  int const rooms = std::min(static_cast<int>(std::sqrt(length / k)), length / 4096);
  return rooms < 4 ? 0 : std::max(rooms, std::min({length / 32768, length / k / 8, 256}));
}

inline Narrowing narrowingOf(TopKShape const& shape, int packs, Arena& arena) {
  int const rooms = roomsFor(shape.length, shape.k);
  if (rooms == 0) return {};
  Narrowing narrowing;
  int const room = narrowing.room = roomFor(shape.k);
  // With four times k groups, a fifth more keys than peaks lie within the bound.
  narrowing.groups =
      std::min({std::clamp(4 * shape.k, 1 << 12, 1 << 20), rooms * 3 / 4 * room, packs});
  while (narrowing.groupThreads < kWarpSize &&
         packs / narrowing.groups > kPeakLoads * narrowing.groupThreads) {
    narrowing.groupThreads *= 2;
  }
  narrowing.slices = std::clamp(packs / (kSliceLoads * kSliceThreads), 1,
                                std::min(rooms - ceilDiv(narrowing.groups, room), kMostSlices));
  narrowing.rowKeys = int64_t{rooms} * room;
  narrowing.keys = arena.take<Key>(shape.rows * narrowing.rowKeys);
  return narrowing;
}

inline size_t workspaceBytes(TopKShape const& shape) {
  Arena arena(nullptr);
  narrowingOf(shape, shape.length, arena);
  return arena.used();
}

// All lists have the same number of rows.
template <class AllLists>
cudaError_t launch(AllLists all, void* workspace, cudaStream_t stream) {
  int const rows = all.lists[0].shape.rows;
  if (rows == 0) return cudaSuccess;
  Arena arena(workspace);
  int slices = 0, peakThreads = 0;
  for (auto& list : all) {
    list.narrowing = narrowingOf(list.shape, list.source.stored.packs(), arena);
    slices = std::max(slices, list.narrowing.slices);
    peakThreads = std::max(peakThreads, list.narrowing.groups * list.narrowing.groupThreads);
  }
  if (slices > 0) {
    int const peakBlocks = blocksFor(peakThreads, kPeakThreads);
    peakKernel<<<dim3(rows * peakBlocks, all.count), kPeakThreads, 0, stream>>>(all, peakBlocks);
    launchNext(sliceKernel<AllLists>, {dim3(rows * slices, all.count), kSliceThreads}, stream, all,
               slices);
    launchNext(rowKernel<AllLists>, {dim3(rows, all.count), kRowThreads}, stream, all);
  } else {
    rowKernel<<<dim3(rows, all.count), kRowThreads, 0, stream>>>(all);
  }
  return cudaGetLastError();
}

}  // namespace trtsurgeon::kernels::best_of_rows
