// Greedy suppression of one sorted batch, without walking it in order.
#pragma once

#include "kernels/common.cuh"

namespace trtsurgeon::kernels {

// Bit w is set while word w of a candidate's suppressors may still decide its fate.
using WordSet = unsigned long long;

struct Contender {
  bool open;  // in the batch, and suppressed by no earlier batch
  WordSet words;
};

// A candidate falls once one of its suppressors is kept, and is kept once all of them have fallen.
// Each round settles at least the best open candidate, and real detections need only a few.
// Lives in shared memory. Item i of thread t is candidate i * kThreads + t.
template <int kThreads, int kItems>
class Survivors {
 public:
  // `suppressors(candidate, word)` gives the bits of the better candidates that overlap it.
  template <class Suppressors>
  __device__ void settle(Contender (&contenders)[kItems], Suppressors suppressors) {
    bool kept[kItems] = {};
    while (true) {
      bool anyOpen = false;
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        unsigned const keptBits = __ballot_sync(kWholeWarp, kept[i]);
        unsigned const openBits = __ballot_sync(kWholeWarp, contenders[i].open);
        int const word = (i * kThreads + threadIdx.x) / kWarpSize;
        if (threadIdx.x % kWarpSize == 0) kept_[word] = keptBits, open_[word] = openBits;
        anyOpen |= contenders[i].open;
      }
      if (!__syncthreads_or(anyOpen)) return;
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        Contender& contender = contenders[i];
        for (; contender.open && contender.words != 0; contender.words &= contender.words - 1) {
          int const word = __ffsll(contender.words) - 1;
          unsigned const bits = suppressors(i * kThreads + threadIdx.x, word);
          if (bits & kept_[word]) contender.open = false;
          if (bits & open_[word]) break;
        }
        if (contender.open && contender.words == 0) kept[i] = true, contender.open = false;
      }
      __syncthreads();
    }
  }

  __device__ bool isKept(int candidate) const {
    return kept_[candidate / kWarpSize] >> candidate % kWarpSize & 1;
  }

  __device__ int keptBefore(int candidate) const {
    int count = 0;
    for (int word = 0; word < candidate / kWarpSize; ++word) count += __popc(kept_[word]);
    int const rest = candidate % kWarpSize;
    return rest == 0 ? count : count + __popc(kept_[candidate / kWarpSize] << (kWarpSize - rest));
  }

  __device__ int total() const { return keptBefore(kThreads * kItems); }

 private:
  static constexpr int kWords = kThreads * kItems / kWarpSize;
  static_assert(kWords <= 8 * sizeof(WordSet));
  unsigned kept_[kWords];
  unsigned open_[kWords];
};

}  // namespace trtsurgeon::kernels
