// Hands out a block's candidates in order of falling score, a batch at a time, so that only what
// can still reach the output is ever sorted.
#pragma once

#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_scan.cuh>

#include "kernels/common.cuh"

namespace trtsurgeon::kernels {

// Keys rise as scores fall, and with the index among equal scores. No two are alike, so the order
// in which threads gather them never shows in a result.
using Key = unsigned long long;
constexpr Key kNoKey = ~Key{0};

__device__ inline Key keyFromRank(unsigned rank, int index) {
  return Key{rank} << 32 | static_cast<unsigned>(index);
}

__device__ inline Key makeKey(float score, int index) {
  unsigned const bits = __float_as_uint(score == 0 ? 0.f : score);  // -0 ties with +0
  unsigned const falling = isnan(score) ? ~0u : score < 0 ? bits : bits ^ 0x7fffffffu;
  return keyFromRank(falling, index);
}

__device__ inline int indexOf(Key key) { return static_cast<int>(key & 0xffffffffu); }

struct Batch {
  int count;
  Key rest;  // where the next batch starts; kNoKey after the last
};

// Lives in shared memory. Every thread of the block calls next().
template <int kThreads, int kItems>
class Ranking {
 public:
  static constexpr int kCapacity = kThreads * kItems;
  static constexpr int kLeastBatch = kCapacity / 8 * 7;  // of any batch but the last

  Key keys[kCapacity];

  // Sorts the best keys from `first` on into `keys`. `keyAt(i)` is kNoKey for no candidate.
  template <class KeyAt>
  __device__ Batch next(KeyAt keyAt, int size, Key first) {
    Batch batch{gather(keyAt, size, first, kNoKey - 1), kNoKey};
    if (batch.count > kCapacity) {
      batch.rest = findCut(keyAt, size);
      batch.count = gather(keyAt, size, first, batch.rest - 1);
    }
    if (batch.count > 1) sort(batch.count);
    return batch;
  }

 private:
  static constexpr int kBinBits = 11;
  static constexpr int kBinsPerThread = (1 << kBinBits) / kThreads;
  using Sort = cub::BlockMergeSort<Key, kThreads, kItems>;
  using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

  template <class KeyAt, class Visit>
  __device__ static void visitRange(KeyAt keyAt, int size, Key low, Key high, Visit visit) {
    constexpr int kInFlight = 4;
    for (int64_t base = threadIdx.x; base < size; base += kInFlight * kThreads) {
      Key loaded[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        int64_t const at = base + i * kThreads;
        loaded[i] = at < size ? keyAt(static_cast<int>(at)) : kNoKey;
      }
#pragma unroll
      for (Key const key : loaded) {
        if (key >= low && key <= high) visit(key);
      }
    }
  }

  // Collects the keys in [low, high] while there is room, and counts them all.
  template <class KeyAt>
  __device__ int gather(KeyAt keyAt, int size, Key low, Key high) {
    __syncthreads();
    if (threadIdx.x == 0) count_ = 0, lowest_ = kNoKey, highest_ = 0;
    __syncthreads();
    Key lowest = kNoKey, highest = 0;
    visitRange(keyAt, size, low, high, [&](Key key) {
      int const slot = atomicAdd(&count_, 1);
      if (slot < kCapacity) keys[slot] = key;
      lowest = min(lowest, key);
      highest = max(highest, key);
    });
    __syncthreads();
    int const count = count_;
    if (count <= kCapacity) return count;
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      lowest = min(lowest, __shfl_xor_sync(kWholeWarp, lowest, distance));
      highest = max(highest, __shfl_xor_sync(kWholeWarp, highest, distance));
    }
    if (threadIdx.x % kWarpSize == 0) atomicMin(&lowest_, lowest), atomicMax(&highest_, highest);
    __syncthreads();
    return count;
  }

  // A key with between kLeastBatch and kCapacity of the gathered range below it: a histogram finds
  // the bin where the batch overflows, and is repeated within that bin if too few lie before it.
  template <class KeyAt>
  __device__ Key findCut(KeyAt keyAt, int size) {
    Key low = lowest_, high = highest_;
    int below = 0;
    while (below < kLeastBatch) {
      int const shift = max(64 - __clzll(high - low) - kBinBits, 0);
      int* const myBins = histogram_ + threadIdx.x * kBinsPerThread;
      for (int i = 0; i < kBinsPerThread; ++i) myBins[i] = 0;
      __syncthreads();
      visitRange(keyAt, size, low, high,
                 [&](Key key) { atomicAdd(&histogram_[(key - low) >> shift], 1); });
      __syncthreads();
      int counts[kBinsPerThread], before[kBinsPerThread];
      for (int i = 0; i < kBinsPerThread; ++i) counts[i] = myBins[i];
      Scan(scan_).ExclusiveSum(counts, before);
      for (int i = 0; i < kBinsPerThread; ++i) {
        int const start = below + before[i];
        if (start <= kCapacity && start + counts[i] > kCapacity) {
          cutBin_ = threadIdx.x * kBinsPerThread + i;
          belowCut_ = start;
        }
      }
      __syncthreads();
      below = belowCut_;
      low += static_cast<Key>(cutBin_) << shift;
      high = low + min(high - low, (Key{1} << shift) - 1);
    }
    return low;
  }

  __device__ void sort(int count) {
    Key mine[kItems];
    int const first = threadIdx.x * kItems;
    for (int i = 0; i < kItems; ++i) mine[i] = first + i < count ? keys[first + i] : kNoKey;
    Sort(sort_).Sort(mine, [](Key a, Key b) { return a < b; });
    for (int i = 0; i < kItems; ++i) keys[first + i] = mine[i];
    __syncthreads();
  }

  union {
    int histogram_[1 << kBinBits];
    typename Sort::TempStorage sort_;
  };
  typename Scan::TempStorage scan_;
  Key lowest_, highest_;
  int count_, cutBin_, belowCut_;
};

}  // namespace trtsurgeon::kernels
