// What every step does with values: finding them, widening, activating and rounding them.
#pragma once

#include <set>

#include "kernels/early_launch.cuh"
#include "kernels/steps/divisor.h"
#include "kernels/steps/instructions.cuh"
#include "kernels/steps/steps.h"

namespace trtsurgeon::kernels::steps {

constexpr float kLog2E = 1.44269504f;

template <int N>
using Stored = BitsOf<Pack<__half, N>>;

__device__ inline Halves* pixelAt(Maps const& maps, int pixel) {
  return maps.data + int64_t{pixel} * maps.pitch;
}

__device__ inline int pixelIndex(Maps const& maps, int image, int y, int x) {
  int const row = (image * maps.size.height + y) >> maps.shift;
  return row * (maps.size.width >> maps.shift) + (x >> maps.shift);
}

__device__ inline Halves* pixelAt(Maps const& maps, int image, int y, int x) {
  return pixelAt(maps, pixelIndex(maps, image, y, x));
}

__device__ inline bool isWithin(int at, int length) {
  return static_cast<unsigned>(at) < static_cast<unsigned>(length);
}

template <int N>
__device__ Stored<N> read(Halves const* first) {
  return *reinterpret_cast<Stored<N> const*>(first);
}

template <class Bits, int N = sizeof(Bits) / sizeof(Halves)>
__device__ Pack<float, N> widened(Bits bits) {
  auto const halves = bitCast<Pack<__half, N>>(bits);
  Pack<float, N> values;
#pragma unroll
  for (int i = 0; i < N; ++i) values.lane[i] = __half2float(halves.lane[i]);
  return values;
}

__device__ inline unsigned rounded(float first, float second) {
  return bitCast<unsigned>(__floats2half2_rn(first, second));
}

__device__ inline uint2 rounded(float const* four) {
  return {rounded(four[0], four[1]), rounded(four[2], four[3])};
}

template <int N>
__device__ void write(Halves* first, float const* values) {
  Pack<unsigned, N / 2> pairs;
#pragma unroll
  for (int i = 0; i < N / 2; ++i) pairs.lane[i] = rounded(values[2 * i], values[2 * i + 1]);
  *reinterpret_cast<Stored<N>*>(first) = bitCast<Stored<N>>(pairs);
}

template <class Bits>
__device__ void addTo(float* values, Bits bits) {
  auto const more = widened(bits);
#pragma unroll
  for (int i = 0; i < more.kLanes; ++i) values[i] += more.lane[i];
}

__device__ inline float quickSigmoid(float x) { return reciprocal(1 + twoToThe(x * -kLog2E)); }

// One copy of these serves a whole kernel, which keeps its code small.
static __device__ __noinline__ float4 activatedByCall(float4 four, Activation activation) {
  auto const each = [&](auto f) { return float4{f(four.x), f(four.y), f(four.z), f(four.w)}; };
  auto const ramp = [&](float x) {
    return clamped(fmaf(x, activation.alpha, activation.beta), 0, 1);
  };
  switch (activation.function) {
    case Function::HardSwish: return each([&](float x) { return x * ramp(x); });
    case Function::HardSigmoid: return each(ramp);
    case Function::Sigmoid: return each(quickSigmoid);
    case Function::Mish:
      return each([](float x) {
        float const e = twoToThe(fminf(x, 20) * kLog2E), n = e * (e + 2);
        return x * (n * reciprocal(n + 2));
      });
    case Function::Gelu:
      return each([](float x) { return x * fmaf(erff(x * 0.70710678f), 0.5f, 0.5f); });
    case Function::GeluTanh:
      return each(
          [](float x) { return x * quickSigmoid(1.59576912f * x * fmaf(0.044715f * x, x, 1)); });
    default: return each([](float x) { return tanhf(x); });
  }
}

template <int N>
__device__ __forceinline__ void activate(float (&values)[N], Activation const& activation) {
  if (__builtin_expect(activation.function == Function::Silu, 1)) {
#pragma unroll
    for (float& x : values) x *= quickSigmoid(x);
  } else if (activation.function == Function::Identity) {
  } else if (activation.function == Function::Clip) {
#pragma unroll
    for (float& x : values) x = clamped(x, activation.alpha, activation.beta);
  } else if (activation.function == Function::LeakyRelu) {
#pragma unroll
    for (float& x : values) x = scaleNegative(x, activation.alpha);
  } else {
#pragma unroll
    for (int i = 0; i < N; i += 4) {
      float* const v = values + i;
      float4 const four = activatedByCall({v[0], v[1], v[2], v[3]}, activation);
      v[0] = four.x, v[1] = four.y, v[2] = four.z, v[3] = four.w;
    }
  }
}

// For the steps that have a thread for a few channels of each pixel of their target.
class Places {
 public:
  static constexpr int kThreads = 128;

  struct Place {
    int pixel, image, y, x, channel;
    bool isReal;
  };

  Places(int batch, Size size, int packs)
      : packs_(packs), width_(size.width), height_(size.height), batch_(batch) {}

  // The plan's checks keep the threads under 2^31.
  Grid grid() const {
    int64_t const threads = int64_t{batch_} * height_.value() * width_.value() * packs_.value();
    return {blocksFor(threads, kThreads), kThreads};
  }

  __device__ Place own(int lanes) const {
    auto const [pixel, pack] = packs_.divide(blockIdx.x * kThreads + threadIdx.x);
    auto const [row, x] = width_.divide(pixel);
    auto const [image, y] = height_.divide(row);
    return {pixel, image, y, x, pack * lanes, image < batch_};
  }

 private:
  Divisor packs_, width_, height_;
  int batch_;
};

// Kernels that divide a multiprocessor's memory differently between cache and shared memory cannot
// run side by side on it, and then none starts early.
template <class... Parameters, class... Arguments>
void launchStep(Queue queue, void (*kernel)(Parameters...), Grid grid,
                Arguments const&... arguments) {
  thread_local std::set<std::pair<int, decltype(kernel)>> prepared;  // asking CUDA takes longer
  int device = 0;
  cudaGetDevice(&device);
  if (prepared.emplace(device, kernel).second && canStartEarly(reinterpret_cast<void*>(kernel))) {
    cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                         cudaSharedmemCarveoutMaxShared);
  }
  launchOn(queue, kernel, grid, arguments...);
}

}  // namespace trtsurgeon::kernels::steps
