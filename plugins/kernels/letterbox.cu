// A thread makes two pixels of one column, so that it has all their loads in flight and finds the
// column's taps once.
#include "kernels/early_launch.cuh"
#include "kernels/letterbox.h"
#include "kernels/resizing.cuh"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 128;
constexpr int kRows = 2;

struct Axis : Span {
  float gain;
};

Axis place(Letterbox const& problem, int Size::* side) {
  Fit const fit = problem.preparation.fit;
  int const source = problem.frame.*side, canvas = problem.preparation.image.*side;
  double const ratio = std::min(1.0 * problem.preparation.image.height / problem.frame.height,
                                1.0 * problem.preparation.image.width / problem.frame.width);
  double const scaled = fit == kCentred ? std::nearbyint(source * ratio) : source * ratio;
  int const length = fit == kStretch ? canvas : std::max(static_cast<int>(scaled), 1);
  return {Span::of(source, fit == kCentred ? (canvas - length) / 2 : 0, length),
          static_cast<float>(fit == kTopLeft ? ratio : 1.0 * length / source)};
}

using Colour = Pack<float, 4>;

__host__ __device__ Colour normalized(Preparation const& how, int const (&bytes)[kChannels]) {
  Colour colour{};
  for (int c = 0; c < kChannels; ++c) {
    int const byte = how.reversesChannels ? bytes[kChannels - 1 - c] : bytes[c];
    colour.lane[c] = (byte - how.mean[c]) / how.deviation[c];
  }
  return colour;
}

// The pixels that are written: the image's, or those of its blocks.
__host__ __device__ Size canvasOf(Letterbox const& problem) {
  Size const blocks = problem.pixels.blocks;
  return blocks.width ? Size{2 * blocks.height, 2 * blocks.width} : problem.preparation.image;
}

template <class T>
__device__ void write(Letterbox const& problem, T* images, int64_t image, int y, int x,
                      Colour colour) {
  auto const [height, width] = canvasOf(problem);
  Pixels const& pixels = problem.pixels;
  if (y >= height || x >= width) return;
  if (!std::is_same_v<T, __half> || pixels.lanes == 0) {
    T* const first = images + (image * kChannels * height + y) * width + x;
    for (int c = 0; c < kChannels; ++c) first[c * height * width] = colour.lane[c];
    return;
  }
  Pack<__half, 4> const four{{colour.lane[0], colour.lane[1], colour.lane[2], 0.f}};
  uint2 const bits = bitCast<uint2>(four);
  if (auto const [rows, columns] = pixels.blocks; columns) {
    T* const block = images + ((image * rows + y / 2) * columns + x / 2) * pixels.pitch;
    reinterpret_cast<uint2*>(block)[y % 2 * 2 + x % 2] = bits;
    return;
  }
  T* const pixel = images + ((image * height + y) * width + x) * pixels.pitch;
  if (pixels.lanes == 4) *reinterpret_cast<uint2*>(pixel) = bits;
  if (pixels.lanes == 8) *reinterpret_cast<uint4*>(pixel) = {bits.x, bits.y, 0, 0};
}

template <class Source, class T>
__global__ void __launch_bounds__(kThreads)
    letterboxKernel(__grid_constant__ Letterbox const problem, Axis down, Axis across, Colour fill,
                    Source const* frames, T* images, float* placement) {
  __shared__ Taps rowTaps[kRows];
  __shared__ Source const* rows[kRows][2];
  auto const [height, width] = problem.preparation.image;
  int const canvasX = blockIdx.z * kThreads + threadIdx.x, canvasTop = blockIdx.y * kRows;
  int const x = canvasX - problem.pixels.margin.width;
  int const top = canvasTop - problem.pixels.margin.height;
  int64_t const image = blockIdx.x;
  takeTurn();
  if (image == 0 && canvasTop == 0 && canvasX == 0) {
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
      for (int row = 0; row < kRows; ++row) {
        blend([&](int tap, int column) { return rows[row][tap] + column * kChannels; },
              rowTaps[row], columns, bytes[row]);
      }
    }
  }

#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    int const y = top + row;
    Colour colour = y >= 0 && y < height && x >= 0 && x < width ? fill : Colour{};
    if (across.covers(x) && down.covers(y)) colour = normalized(problem.preparation, bytes[row]);
    write(problem, images, image, canvasTop + row, canvasX, colour);
  }
}

}  // namespace

cudaError_t letterbox(Letterbox const& problem, void const* frames, void* images, float* placement,
                      Queue queue) {
  auto const [height, width] = canvasOf(problem);
  // An empty batch still has a placement.
  dim3 const grid(std::max(problem.batch, 1), blocksFor(height, kRows), blocksFor(width, kThreads));
  int const fill = problem.preparation.fill;
  return launchTyped(problem.imagePrecision, [&](auto element) {
    using T = decltype(element);
    auto const launch = [&](auto source) {
      using Source = decltype(source);
      launchOn(queue, letterboxKernel<Source, T>, {grid, kThreads}, problem,
               place(problem, &Size::height), place(problem, &Size::width),
               normalized(problem.preparation, {fill, fill, fill}),
               static_cast<Source const*>(frames), static_cast<T*>(images), placement);
    };
    if (problem.frameType == FrameType::Bytes) return launch(uint8_t{});
    problem.frameType == FrameType::Single ? launch(float{}) : launch(element);
  });
}

}  // namespace trtsurgeon::kernels
