// OpenCV's bilinear resize of bytes, in its own integer arithmetic. A thread makes a few pixels of
// one column, so that it has all their loads in flight and finds the column's taps once.
#include "kernels/common.cuh"
#include "kernels/letterbox.h"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 128;
constexpr int kRows = 4;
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

struct Taps {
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

template <class T>
__device__ int blend(T const* channel, int64_t rowLength, Taps const& rows, Taps const& columns) {
  int sum = 2;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    T const* const row = channel + rows.pixel[i] * rowLength;
    int const left = static_cast<int>(__ldg(row + int64_t{columns.pixel[0]} * kChannels));
    int const right = static_cast<int>(__ldg(row + int64_t{columns.pixel[1]} * kChannels));
    sum += ((left * columns.weight[0] + right * columns.weight[1]) >> 4) * rows.weight[i] >> 16;
  }
  return sum >> 2;
}

template <class T, int kLanes>
__global__ void __launch_bounds__(kThreads)
    letterboxKernel(__grid_constant__ Letterbox const problem, Axis down, Axis across,
                    T const* frames, T* images, float* placement) {
  __shared__ Taps rows[kRows];
  auto const [height, width] = problem.image;
  int const x = blockIdx.z * kThreads + threadIdx.x, top = blockIdx.y * kRows;
  int64_t const image = blockIdx.x;
  if (image == 0 && top == 0 && x == 0) {
    placement[0] = across.start, placement[1] = down.start;
    placement[2] = across.gain, placement[3] = down.gain;
    placement[4] = across.source, placement[5] = down.source;
  }
  if (threadIdx.x < kRows) rows[threadIdx.x] = tapsAt(down, top + threadIdx.x, false);
  __syncthreads();
  if (x >= width || image >= problem.batch) return;

  int bytes[kRows][kChannels] = {};
  if (across.covers(x) && top + kRows > down.start && top < down.start + down.length) {
    Taps const columns = tapsAt(across, x, true);
    int64_t const rowLength = int64_t{across.source} * kChannels;
    T const* const frame = frames + image * down.source * rowLength;
#pragma unroll
    for (int i = 0; i < kRows * kChannels; ++i) {
      int const row = i / kChannels, channel = i % kChannels;
      bytes[row][channel] = blend(frame + channel, rowLength, rows[row], columns);
    }
  }

  int64_t const area = int64_t{height} * width;
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    if (top + row >= height) break;
    int const pixel = (top + row) * width + x;
    bool const inFrame = across.covers(x) && down.covers(top + row);
    auto values = Pack < T, kLanes == 0 ? 4 : kLanes > ::filled(0);
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      int const byte = problem.reversesChannels ? bytes[row][kChannels - 1 - c] : bytes[row][c];
      values.lane[c] = ((inFrame ? byte : problem.fill) - problem.mean[c]) / problem.deviation[c];
      if (kLanes == 0) images[(image * kChannels + c) * area + pixel] = values.lane[c];
    }
    if (kLanes != 0) reinterpret_cast<decltype(values)*>(images)[image * area + pixel] = values;
  }
}

}  // namespace

cudaError_t letterbox(Letterbox const& problem, void const* frames, void* images, float* placement,
                      cudaStream_t stream) {
  // An empty batch still has a placement.
  dim3 const grid(std::max(problem.batch, 1), blocksFor(problem.image.height, kRows),
                  blocksFor(problem.image.width, kThreads));
  return launchTyped(problem.precision, [&](auto element) {
    using T = decltype(element);
    auto kernel = letterboxKernel<T, 0>;
    if constexpr (std::is_same_v<T, __half>) {
      if (problem.pixelLanes == 4) kernel = letterboxKernel<T, 4>;
      if (problem.pixelLanes == 8) kernel = letterboxKernel<T, 8>;
    }
    kernel<<<grid, kThreads, 0, stream>>>(
        problem, place(problem, &Size::height), place(problem, &Size::width),
        static_cast<T const*>(frames), static_cast<T*>(images), placement);
  });
}

}  // namespace trtsurgeon::kernels
