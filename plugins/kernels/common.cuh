// Loads, 16-byte packs and launch arithmetic shared by the kernels.
#pragma once

#include <cuda_fp16.h>

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "kernels/tensor.h"

namespace trtsurgeon::kernels {

constexpr int kBlocksToFillAGpu = 512;
constexpr unsigned kWholeWarp = 0xffffffffu;

inline unsigned blocksFor(int64_t threads, int blockSize) {
  return static_cast<unsigned>(ceilDiv(threads, blockSize));
}

__device__ inline uint64_t globalThread() {
  return static_cast<uint64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}

// Peels the fastest-moving coordinate off a flat index.
__device__ inline int takeCoordinate(uint64_t& index, unsigned extent) {
  uint64_t const rest = index / extent;
  int const coordinate = static_cast<int>(index - rest * extent);
  index = rest;
  return coordinate;
}

__device__ inline float load(Floats values, int64_t index) {
  return values.precision == Precision::Half
             ? __half2float(static_cast<__half const*>(values.data)[index])
             : static_cast<float const*>(values.data)[index];
}

__device__ inline float4 loadFour(Floats values, int64_t row) {
  return {load(values, 4 * row), load(values, 4 * row + 1), load(values, 4 * row + 2),
          load(values, 4 * row + 3)};
}

__device__ inline void store(void* values, Precision precision, int64_t index, float value) {
  if (precision == Precision::Half) {
    static_cast<__half*>(values)[index] = value;
  } else {
    static_cast<float*>(values)[index] = value;
  }
}

__device__ inline float sigmoid(float logit) { return 1 / (1 + expf(-logit)); }

// No smaller logit has this score or more. The margin is far wider than the errors.
__host__ __device__ inline float leastLogitOf(float score) {
  if (!(score >= 1e-30f)) return -INFINITY;
  float const chance = fminf(score, 1) * 0.999f;
  return logf(chance / (1 - chance));
}

// Values that move in one memory access.
template <class T, int N>
struct alignas(sizeof(T) * N) Pack {
  static constexpr int kLanes = N;
  T lane[N];

  __device__ static Pack filled(float value) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < N; ++i) pack.lane[i] = static_cast<T>(value);
    return pack;
  }
};

template <class T>
using WidePack = Pack<T, 16 / sizeof(T)>;

template <class P>
using BitsOf =
    std::conditional_t<sizeof(P) == 16, uint4,
                       std::conditional_t<sizeof(P) == 8, uint2,
                                          std::conditional_t<sizeof(P) == 4, uint32_t, uint16_t>>>;

template <class To, class From>
__device__ To bitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// One load, which the compiler might otherwise split into its lanes.
template <class P>
__device__ P readWhole(P const* address) {
  return bitCast<P>(*reinterpret_cast<BitsOf<P> const*>(address));
}

// The same, of what no kernel that is still running writes.
template <class P>
__device__ P readOnly(P const* address) {
  return bitCast<P>(__ldg(reinterpret_cast<BitsOf<P> const*>(address)));
}

// A NaN loses to any number.
template <int N>
__device__ Pack<float, N> larger(Pack<float, N> a, Pack<float, N> b) {
#pragma unroll
  for (int i = 0; i < N; ++i) a.lane[i] = fmaxf(a.lane[i], b.lane[i]);
  return a;
}

template <int N>
__device__ Pack<__half, N> larger(Pack<__half, N> a, Pack<__half, N> b) {
  if constexpr (N == 1) {
    a.lane[0] = __hmax(a.lane[0], b.lane[0]);
  } else {
#pragma unroll
    for (int i = 0; i < N; i += 2) {
      __half2 const pair = __hmax2({a.lane[i], a.lane[i + 1]}, {b.lane[i], b.lane[i + 1]});
      a.lane[i] = pair.x;
      a.lane[i + 1] = pair.y;
    }
  }
  return a;
}

__device__ inline float scaleNegative(float value, float slope) {
  return value < 0 ? value * slope : value;
}

template <class T, int N>
__device__ Pack<T, N> scaleNegatives(Pack<T, N> pack, float slope) {
#pragma unroll
  for (int i = 0; i < N; ++i) pack.lane[i] = static_cast<T>(scaleNegative(pack.lane[i], slope));
  return pack;
}

// Calls `launch` with a value of the element type, and returns the status of what it launched.
template <class Launch>
cudaError_t launchTyped(Precision precision, Launch launch) {
  precision == Precision::Half ? launch(__half{}) : launch(float{});
  return cudaGetLastError();
}

// Carves arrays out of a workspace. On a null workspace it only adds up their sizes.
class Arena {
 public:
  explicit Arena(void* workspace) : base_(reinterpret_cast<uintptr_t>(workspace)) {}

  template <class T>
  T* take(int64_t count) {
    constexpr size_t kAlignment = 256;
    auto* const array = reinterpret_cast<T*>(base_ + used_);
    used_ += ceilDiv(count * sizeof(T), kAlignment) * kAlignment;
    return array;
  }

  size_t used() const { return used_; }

 private:
  uintptr_t base_;
  size_t used_ = 0;
};

}  // namespace trtsurgeon::kernels
