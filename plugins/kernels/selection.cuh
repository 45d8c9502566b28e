// Hands out a list's best candidates a batch at a time, so that only what can still reach the
// output is ever sorted.
#pragma once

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

// Of any key, also one that lies between two of makeKey's. Past all numbers it is NaN.
__device__ inline float scoreOf(Key key) {
  unsigned const falling = key >> 32;
  return __uint_as_float(falling >> 31 ? falling : falling ^ 0x7fffffffu);
}

__device__ inline int indexOf(Key key) { return static_cast<int>(key & 0xffffffffu); }

// Of each run of `lanes` lanes, a power of two.
__device__ inline Key lowestInWarp(Key key, int lanes = kWarpSize) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    key = min(key, __shfl_xor_sync(kWholeWarp, key, distance));
  }
  return key;
}

struct Batch {
  int count;
  Key rest;  // where the next batch starts; kNoKey after the last
};

// Calls `finish(fetch(i), i)` for a thread's share of [0, size). Several loads are in flight before
// it works on any, also where that work has branches.
template <int kInFlight, class Fetch, class Finish>
__device__ void visitInTwoSteps(unsigned thread, unsigned threads, unsigned size, Fetch fetch,
                                Finish finish) {
  for (unsigned base = thread; base < size; base += kInFlight * threads) {
    decltype(fetch(0)) fetched[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (base + i * threads < size) fetched[i] = fetch(base + i * threads);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (base + i * threads < size) finish(fetched[i], base + i * threads);
    }
  }
}

// In place of a `keyAt(i)`: `expand(fetch(i), i, visit)` calls `visit` with each of its keys.
template <int kInFlight, class Fetch, class Expand>
struct InTwoSteps {
  Fetch fetch;
  Expand expand;
};

template <int kInFlight, class Fetch, class Expand>
__device__ InTwoSteps<kInFlight, Fetch, Expand> inTwoSteps(Fetch fetch, Expand expand) {
  return {fetch, expand};
}

// With this much slack between the least and the most of a batch, one histogram usually cuts it.
__host__ __device__ constexpr int mostOf(int room) { return room / 8 * 7; }
__host__ __device__ constexpr int roomFor(int least) { return least + least / 7 + 8; }

// Lives in shared memory. Every thread of the block calls next().
template <int kThreads>
class Selection {
 public:
  // Puts the best keys from `first` on into `keys`, in no order: all that are left, or from `least`
  // to `room` of them. `keyAt(i)` is kNoKey for no candidate.
  template <class KeyAt>
  __device__ Batch next(KeyAt keyAt, int size, Key first, Key* keys, int least, int room) {
    // At most twice. As a loop, the second turn finds its code in the cache.
#pragma unroll 1
    for (Key cut = kNoKey;; cut = findCut(keyAt, size, least, room)) {
      int const count = gather(keyAt, size, first, cut - 1, keys, room);
      if (count <= room) return {count, cut};
    }
  }

  // The `rest` of a first batch, without the batch.
  template <class KeyAt>
  __device__ Key bound(KeyAt keyAt, int size, int least, int room) {
    int const count = gather(keyAt, size, 0, kNoKey - 1, nullptr, 0);
    return count <= room ? kNoKey : findCut(keyAt, size, least, room);
  }

 private:
  static constexpr int kBinBits = 11, kWarps = kThreads / kWarpSize;
  static constexpr int kBinsPerThread = (1 << kBinBits) / kThreads;
  using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

  template <int kInFlight, class Fetch, class Expand, class Visit>
  __device__ static void visitRange(InTwoSteps<kInFlight, Fetch, Expand> keys, int size, Key low,
                                    Key high, Visit visit) {
    auto const ifWithin = [&](Key key) {
      if (key >= low && key <= high) visit(key);
    };
    visitInTwoSteps<kInFlight>(threadIdx.x, kThreads, size, keys.fetch,
                               [&](auto fetched, int i) { keys.expand(fetched, i, ifWithin); });
  }

  template <class KeyAt, class Visit>
  __device__ static void visitRange(KeyAt keyAt, int size, Key low, Key high, Visit visit) {
    auto const itself = [](Key key, int, auto take) { take(key); };
    visitRange(inTwoSteps<4>(keyAt, itself), size, low, high, visit);
  }

  // Collects the keys in [low, high] while there is room, and counts them all.
  template <class KeyAt>
  __device__ int gather(KeyAt keyAt, int size, Key low, Key high, Key* keys, int room) {
    __syncthreads();
    if (threadIdx.x == 0) count_ = 0;
    __syncthreads();
    Key lowest = kNoKey, highest = 0;
    visitRange(keyAt, size, low, high, [&](Key key) {
      int const slot = atomicAdd(&count_, 1);
      if (slot < room) keys[slot] = key;
      lowest = min(lowest, key);
      highest = max(highest, key);
    });
    __syncthreads();
    int const count = count_;
    if (count <= room) return count;
    // Shared memory has no 64-bit atomic minimum, only a loop in which the warps would take turns.
    lowest = lowestInWarp(lowest), highest = ~lowestInWarp(~highest);
    int const warp = threadIdx.x / kWarpSize;
    if (threadIdx.x % kWarpSize == 0) lowest_[warp] = lowest, highest_[warp] = highest;
    __syncthreads();
    return count;
  }

  // A key with between `least` and `room` of the gathered range below it: a histogram finds the bin
  // where the batch overflows, and is repeated within that bin if too few lie before it.
  template <class KeyAt>
  __device__ Key findCut(KeyAt keyAt, int size, int least, int room) {
    Key low = lowestInWarp(lowest_[threadIdx.x % kWarps], kWarps);
    Key high = ~lowestInWarp(~highest_[threadIdx.x % kWarps], kWarps);
    int below = 0;
    while (below < least) {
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
        if (start <= room && start + counts[i] > room) {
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

  int histogram_[1 << kBinBits];
  typename Scan::TempStorage scan_;
  Key lowest_[kWarps], highest_[kWarps];
  int count_, cutBin_, belowCut_;
};

}  // namespace trtsurgeon::kernels
