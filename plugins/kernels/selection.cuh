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

__device__ inline int indexOf(Key key) { return static_cast<int>(key & 0xffffffffu); }

__device__ inline Key lowestInWarp(Key key) {
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    key = min(key, __shfl_xor_sync(kWholeWarp, key, distance));
  }
  return key;
}

struct Batch {
  int count;
  Key rest;  // where the next batch starts; kNoKey after the last
};

// Keys as `finish(fetch(i), i)`. All of a thread's loads are then in flight before it works on any,
// also where that work has branches.
template <class Fetch, class Finish>
struct InTwoSteps {
  Fetch fetch;
  Finish finish;
};

template <class Fetch, class Finish>
__device__ InTwoSteps<Fetch, Finish> inTwoSteps(Fetch fetch, Finish finish) {
  return {fetch, finish};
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
    int const count = gather(keyAt, size, first, kNoKey - 1, keys, room);
    if (count <= room) return {count, kNoKey};
    Key const cut = findCut(keyAt, size, least, room);
    return {gather(keyAt, size, first, cut - 1, keys, room), cut};
  }

 private:
  static constexpr int kBinBits = 11;
  static constexpr int kBinsPerThread = (1 << kBinBits) / kThreads;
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

  template <class Fetch, class Finish, class Visit>
  __device__ static void visitRange(InTwoSteps<Fetch, Finish> keyAt, int size, Key low, Key high,
                                    Visit visit) {
    using Fetched = decltype(keyAt.fetch(0));
    constexpr int kInFlight = 32 / sizeof(Fetched);
    for (unsigned base = threadIdx.x; base < size; base += kInFlight * kThreads) {
      Fetched fetched[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (base + i * kThreads < size) fetched[i] = keyAt.fetch(base + i * kThreads);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (base + i * kThreads >= size) break;
        Key const key = keyAt.finish(fetched[i], base + i * kThreads);
        if (key >= low && key <= high) visit(key);
      }
    }
  }

  // Collects the keys in [low, high] while there is room, and counts them all.
  template <class KeyAt>
  __device__ int gather(KeyAt keyAt, int size, Key low, Key high, Key* keys, int room) {
    __syncthreads();
    if (threadIdx.x == 0) count_ = 0, lowest_ = kNoKey, highest_ = 0;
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
    lowest = lowestInWarp(lowest), highest = ~lowestInWarp(~highest);
    if (threadIdx.x % kWarpSize == 0) atomicMin(&lowest_, lowest), atomicMax(&highest_, highest);
    __syncthreads();
    return count;
  }

  // A key with between `least` and `room` of the gathered range below it: a histogram finds the bin
  // where the batch overflows, and is repeated within that bin if too few lie before it.
  template <class KeyAt>
  __device__ Key findCut(KeyAt keyAt, int size, int least, int room) {
    Key low = lowest_, high = highest_;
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
  Key lowest_, highest_;
  int count_, cutBin_, belowCut_;
};

}  // namespace trtsurgeon::kernels
