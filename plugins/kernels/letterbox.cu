// OpenCV's bilinear resize of bytes, in its own integer arithmetic. A thread makes two pixels of
// one column, so that it has all their loads in flight and finds the column's taps once.
#include "kernels/common.cuh"
#include "kernels/letterbox.h"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 128;
constexpr int kRows = 2;
constexpr int kChannels = 3;
constexpr float kWeightUnit = 2048;

// Where the resized frame lies along one axis of the image.
struct Axis {
  int source, start, length;
  double step;  // source pixels for each of the image's
  float gain;

  __device__ bool covers(int pixel) const { return pixel >= start && pixel < start + length; }
};

Axis place(Letterbox const& problem, int Size::* side) {
  int const source = problem.frame.*side, canvas = problem.image.*side;
  double const ratio = std::min(1.0 * problem.image.height / problem.frame.height,
                                1.0 * problem.image.width / problem.frame.width);
  double const scaled = problem.fit == kCentred ? std::nearbyint(source * ratio) : source * ratio;
  int const length = problem.fit == kStretch ? canvas : std::max(static_cast<int>(scaled), 1);
  double const gain = 1.0 * length / source;
  return {source, problem.fit == kCentred ? (canvas - length) / 2 : 0, length, 1 / gain,
          static_cast<float>(problem.fit == kTopLeft ? ratio : gain)};
}

struct alignas(16) Taps {
  int pixel[2], weight[2];
};

// Beyond an edge OpenCV moves a column's position, but only a row's taps. That rounds differently.
__device__ Taps tapsAt(Axis const& axis, int pixel, bool snapsToEdges) {
  int const last = axis.source - 1;
  float at = static_cast<float>((pixel - axis.start + 0.5) * axis.step - 0.5);
  if (snapsToEdges) at = fminf(fmaxf(at, 0), last);
  int const first = min(__float2int_rd(at), last);
  float const fraction = at - floorf(at);
  int const secondWeight = __float2int_rn(fraction * kWeightUnit);
  // At whole ratios the second has no weight, and half of the rows need not be read.
  int const second = first + (secondWeight != 0);
  return {{max(first, 0), min(max(second, 0), last)},
          {__float2int_rn((1 - fraction) * kWeightUnit), secondWeight}};
}

// One pixel of the resized frame.
template <class T>
__device__ void blend(T const* const (&rows)[2], Taps const& down, Taps const& across,
                      int (&bytes)[kChannels]) {
  int sums[kChannels] = {2, 2, 2};
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    T const* const left = rows[i] + across.pixel[0] * kChannels;
    T const* const right = rows[i] + across.pixel[1] * kChannels;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      // Exact in FP32, which spares a slow conversion.
      float const fromRight = static_cast<float>(__ldg(right + c)) * across.weight[1];
      int const blended = fmaf(__ldg(left + c), across.weight[0], fromRight);
      sums[c] += (blended >> 4) * down.weight[i] >> 16;
    }
  }
  for (int c = 0; c < kChannels; ++c) bytes[c] = sums[c] >> 2;
}

using Colour = Pack<float, 4>;

__host__ __device__ Colour normalized(Letterbox const& problem, int const (&bytes)[kChannels]) {
  Colour colour{};
  for (int c = 0; c < kChannels; ++c) {
    int const byte = problem.reversesChannels ? bytes[kChannels - 1 - c] : bytes[c];
    colour.lane[c] = (byte - problem.mean[c]) / problem.deviation[c];
  }
  return colour;
}

template <class Source, class T, int kLanes>
__global__ void __launch_bounds__(kThreads)
    letterboxKernel(__grid_constant__ Letterbox const problem, Axis down, Axis across, Colour fill,
                    Source const* frames, T* images, float* placement) {
  __shared__ Taps rowTaps[kRows];
  __shared__ Source const* rows[kRows][2];
  auto const [height, width] = problem.image;
  int const x = blockIdx.z * kThreads + threadIdx.x, top = blockIdx.y * kRows;
  int64_t const image = blockIdx.x;
  if (image == 0 && top == 0 && x == 0) {
    placement[0] = across.start, placement[1] = down.start;
    placement[2] = across.gain, placement[3] = down.gain;
    placement[4] = across.source, placement[5] = down.source;
  }
  if (image >= problem.batch) return;

  int bytes[kRows][kChannels] = {};
  if (top + kRows > down.start && top < down.start + down.length) {
    if (int const row = threadIdx.x; row < kRows) {
      Taps const taps = rowTaps[row] = tapsAt(down, top + row, false);
      for (int i = 0; i < 2; ++i) {
        rows[row][i] = frames + (image * down.source + taps.pixel[i]) * across.source * kChannels;
      }
    }
    Taps const columns = tapsAt(across, x, true);
    __syncthreads();
    if (across.covers(x)) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) blend(rows[row], rowTaps[row], columns, bytes[row]);
    }
  }

  int const area = height * width;
  T* const output = images + image * area * (kLanes == 0 ? kChannels : kLanes);
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    if (x >= width || top + row >= height) break;
    int const pixel = (top + row) * width + x;
    Colour colour = fill;
    if (across.covers(x) && down.covers(top + row)) colour = normalized(problem, bytes[row]);
    if constexpr (kLanes == 0) {
      for (int c = 0; c < kChannels; ++c) output[c * area + pixel] = colour.lane[c];
    } else {
      auto values = Pack<T, kLanes>::filled(0);
      for (int c = 0; c < kChannels; ++c) values.lane[c] = colour.lane[c];
      reinterpret_cast<Pack<T, kLanes>*>(output)[pixel] = values;
    }
  }
}

}  // namespace

cudaError_t letterbox(Letterbox const& problem, void const* frames, void* images, float* placement,
                      cudaStream_t stream) {
  // An empty batch still has a placement.
  dim3 const grid(std::max(problem.batch, 1), blocksFor(problem.image.height, kRows),
                  blocksFor(problem.image.width, kThreads));
  auto const launch = [&](auto kernel, auto source, auto element) {
    kernel<<<grid, kThreads, 0, stream>>>(
        problem, place(problem, &Size::height), place(problem, &Size::width),
        normalized(problem, {problem.fill, problem.fill, problem.fill}),
        static_cast<decltype(source) const*>(frames), static_cast<decltype(element)*>(images),
        placement);
  };
  return launchTyped(problem.framePrecision, [&](auto source) {
    using Source = decltype(source);
    if (problem.imagePrecision == Precision::Single) {
      return launch(letterboxKernel<float, float, 0>, float{}, float{});
    }
    auto kernel = letterboxKernel<Source, __half, 0>;
    if (problem.pixelLanes == 4) kernel = letterboxKernel<Source, __half, 4>;
    if (problem.pixelLanes == 8) kernel = letterboxKernel<Source, __half, 8>;
    launch(kernel, source, __half{});
  });
}

}  // namespace trtsurgeon::kernels
