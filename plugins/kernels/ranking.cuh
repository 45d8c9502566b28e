// A block's candidates in order of falling score, a batch at a time.
#pragma once

#include <cub/block/block_merge_sort.cuh>

#include "kernels/selection.cuh"

namespace trtsurgeon::kernels {

// The place of `key` among `count` keys in shared memory, which a warp reads in step.
__device__ inline int countBelow(Key key, Key const* keys, int count) {
  auto const* const pairs = reinterpret_cast<Pack<Key, 2> const*>(keys);
  // A float counts this far exactly, and is added in another pipe than the keys are compared in.
  float below = count % 2 != 0 && keys[count - 1] < key;
#pragma unroll 8
  for (int i = 0; i < count / 2; ++i) {
    auto const pair = pairs[i];
    if (pair.lane[0] < key) ++below;
    if (pair.lane[1] < key) ++below;
  }
  return below;
}

// Lives in shared memory. Every thread of the block calls next().
template <int kThreads, int kItems>
class Ranking {
 public:
  static constexpr int kRoom = kThreads * kItems;

  alignas(16) Key keys[kRoom];

  // Sorts the best keys from `first` on into `keys`. `keyAt(i)` is kNoKey for no candidate.
  // `wanted` lets it stop short of a full batch.
  template <class KeyAt>
  __device__ Batch next(KeyAt keyAt, int size, Key first, int wanted = kRoom) {
    int const least = min(wanted, mostOf(kRoom));
    // Merging takes as long for few keys as for many.
    int const room = roomFor(least) <= kMostCounted ? roomFor(least) : kRoom;
    Batch const batch = selection_.next(keyAt, size, first, keys, least, room);
    if (batch.count > 1) batch.count <= kMostCounted ? count(batch.count) : merge(batch.count);
    return batch;
  }

 private:
  // Counting needs few barriers, so for this many it ends sooner than merging.
  static constexpr int kMostCounted = 512;
  static_assert(kMostCounted <= kThreads);
  using Sort = cub::BlockMergeSort<Key, kThreads, kItems>;

  // Each warp sorts its own run of keys. A key's place is then the sum of its places in all runs.
  __device__ void count(int size) {
    bool const busy = threadIdx.x < size;
    int const runs = ceilDiv(size, kWarpSize), ownRun = threadIdx.x / kWarpSize;
    Key const key = busy ? keys[threadIdx.x] : kNoKey;
    if (ownRun < runs) {
      Key* const run = keys + ownRun * kWarpSize;
      keys[threadIdx.x] = key;
      __syncwarp();
      int const place = countBelow(key, run, kWarpSize);
      __syncwarp();
      if (busy) run[place] = key;
    }
    __syncthreads();
    if (runs == 1) return;
    int place = 0;
#pragma unroll 4
    for (int run = 0; run < (busy ? runs : 0); ++run) {
      Key const* const sorted = keys + run * kWarpSize;
      int below = 0;
#pragma unroll
      for (int step = kWarpSize / 2; step > 0; step /= 2) {
        if (sorted[below + step - 1] < key) below += step;
      }
      place += below + (sorted[below] < key);
    }
    __syncthreads();
    if (busy) keys[place] = key;
    __syncthreads();
  }

  __device__ void merge(int size) {
    if constexpr (kRoom > kMostCounted) {
      Key mine[kItems];
      int const first = threadIdx.x * kItems;
      for (int i = 0; i < kItems; ++i) mine[i] = first + i < size ? keys[first + i] : kNoKey;
      __syncthreads();
      Sort(sort_).Sort(mine, [](Key a, Key b) { return a < b; });
      for (int i = 0; i < kItems; ++i) keys[first + i] = mine[i];
      __syncthreads();
    }
  }

  union {
    Selection<kThreads> selection_;
    typename Sort::TempStorage sort_;
  };
};

}  // namespace trtsurgeon::kernels
