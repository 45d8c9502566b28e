// Greedy suppression of one sorted batch, without walking it in order.
#pragma once

#include <cub/block/block_scan.cuh>

#include "kernels/common.cuh"

namespace trtsurgeon::kernels {

// Bit s is set while slice s of a candidate's suppressors may still decide its fate.
using SliceSet = unsigned long long;

struct Contender {
  bool open;  // in the batch, and suppressed by no earlier batch
  SliceSet slices;
};

// A candidate falls once one of its suppressors is kept, and is kept once all of them have fallen.
// Each round settles at least the best open candidate, and real detections need only a few.
// Lives in shared memory. Item i of thread t is candidate i * kThreads + t.
template <int kThreads, int kItems, int kSliceWords>
class Survivors {
 public:
  using Slice = Pack<unsigned, kSliceWords>;  // a bit for each of a run of candidates

  // `suppressors(candidate, slice)` gives the bits of the better candidates that overlap it.
  template <class Suppressors>
  __device__ void settle(Contender (&contenders)[kItems], Suppressors suppressors) {
    unsigned keptItems = 0;
    while (publish(contenders, keptItems)) {
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        Contender& contender = contenders[i];
        for (; contender.open && contender.slices != 0; contender.slices &= contender.slices - 1) {
          int const slice = __ffsll(contender.slices) - 1;
          Slice const bits = suppressors(i * kThreads + threadIdx.x, slice);
          if (meets(bits, kept_, slice)) contender.open = false;
          if (meets(bits, open_, slice)) break;
        }
      }
      __syncthreads();
    }
    int before;
    int total;
    Scan(scan_).ExclusiveSum(threadIdx.x < kWords ? __popc(kept_[threadIdx.x]) : 0, before, total);
    if (threadIdx.x < kWords) before_[threadIdx.x] = before;
    if (threadIdx.x == 0) total_ = total;
    __syncthreads();
  }

  __device__ bool isKept(int candidate) const {
    return kept_[candidate / kWarpSize] >> candidate % kWarpSize & 1;
  }

  __device__ int keptBefore(int candidate) const {
    int const word = candidate / kWarpSize;
    return before_[word] + __popc(kept_[word] & ((1u << candidate % kWarpSize) - 1));
  }

  __device__ int total() const { return total_; }

 private:
  static constexpr int kWords = kThreads * kItems / kWarpSize;
  static_assert(kWords <= kThreads && kWords <= 8 * sizeof(SliceSet) * kSliceWords);
  using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

  // Keeps those with no suppressor left, tells the block, and returns whether any is still open.
  __device__ bool publish(Contender (&contenders)[kItems], unsigned& keptItems) {
    bool anyOpen = false;
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      Contender& contender = contenders[i];
      if (contender.open && contender.slices == 0) keptItems |= 1u << i, contender.open = false;
      unsigned const keptBits = __ballot_sync(kWholeWarp, keptItems >> i & 1);
      unsigned const openBits = __ballot_sync(kWholeWarp, contender.open);
      int const word = (i * kThreads + threadIdx.x) / kWarpSize;
      if (threadIdx.x % kWarpSize == 0) kept_[word] = keptBits, open_[word] = openBits;
      anyOpen |= contender.open;
    }
    return __syncthreads_or(anyOpen);
  }

  __device__ static bool meets(Slice bits, unsigned const* words, int slice) {
    Slice const others = reinterpret_cast<Slice const*>(words)[slice];
    unsigned shared = 0;
#pragma unroll
    for (int i = 0; i < kSliceWords; ++i) shared |= bits.lane[i] & others.lane[i];
    return shared != 0;
  }

  alignas(Slice) unsigned kept_[kWords];
  alignas(Slice) unsigned open_[kWords];
  int before_[kWords];
  int total_;
  typename Scan::TempStorage scan_;
};

}  // namespace trtsurgeon::kernels
