#include "kernels/channels_last.h"
#include "kernels/common.cuh"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kTilePacks = kThreads / kWarpSize;
constexpr int kPixelsPerThread = 4;
constexpr int kTilePixels = kPixelsPerThread * kWarpSize;

// Warps read along the pixels, kRun at a time, and write along the channels, through a tile in
// shared memory.
template <class T, int kRun>
__global__ void __launch_bounds__(kThreads)
    channelsLastCopyKernel(T const* __restrict__ input, WidePack<T>* __restrict__ output,
                           int channels, int64_t area) {
  using P = WidePack<T>;
  __shared__ P tile[kTilePixels][kTilePacks + 1];
  int const packs = ceilDiv(channels, P::kLanes);
  uint64_t image = blockIdx.x;
  int const firstPack = takeCoordinate(image, ceilDiv(packs, kTilePacks)) * kTilePacks;
  int64_t const firstPixel =
      int64_t{takeCoordinate(image, ceilDiv(area, kTilePixels))} * kTilePixels;

  int const warp = threadIdx.x / kWarpSize, place = threadIdx.x % kWarpSize;
  int const channel = (firstPack + warp) * P::kLanes;
  int const pixels = min(area - firstPixel, int64_t{kTilePixels});
  T const* const source = input + (image * channels + channel) * area + firstPixel;
  P turned[kPixelsPerThread];
#pragma unroll
  for (int i = 0; i < kPixelsPerThread; i += kRun) {
    int const pixel = i * kWarpSize + place * kRun;
#pragma unroll
    for (int lane = 0; lane < P::kLanes; ++lane) {
      using Run = Pack<T, kRun>;
      Run const run = pixel < pixels && channel + lane < channels
                          ? readOnly(reinterpret_cast<Run const*>(source + lane * area + pixel))
                          : Run::filled(0);
#pragma unroll
      for (int j = 0; j < kRun; ++j) turned[i + j].lane[lane] = run.lane[j];
    }
  }
#pragma unroll
  for (int i = 0; i < kPixelsPerThread; ++i) tile[i * kWarpSize + place][warp] = turned[i];
  __syncthreads();

  int const pack = threadIdx.x % kTilePacks;
  P* const target = output + (image * area + firstPixel) * packs + firstPack + pack;
#pragma unroll
  for (int i = 0; i < kPixelsPerThread; ++i) {
    int const pixel = i * kWarpSize + threadIdx.x / kTilePacks;
    int const row = pixel % kRun * kWarpSize + pixel / kRun;
    if (pixel < pixels && firstPack + pack < packs)
      target[int64_t{pixel} * packs] = tile[row][pack];
  }
}

}  // namespace

int64_t channelsLastPixelBytes(Features const& features) {
  int64_t const element = features.precision == Precision::Half ? 2 : 4;
  return ceilDiv(element * features.channels, 16) * 16;
}

cudaError_t toChannelsLast(Features const& features, Size size, void const* input, void* output,
                           cudaStream_t stream) {
  int64_t const area = int64_t{size.height} * size.width;
  int64_t const blocks = features.batch * ceilDiv(area, kTilePixels) *
                         ceilDiv(channelsLastPixelBytes(features), 16 * kTilePacks);
  if (blocks == 0) return cudaSuccess;
  return launchTyped(features.precision, [&](auto element) {
    using T = decltype(element);
    bool const aligned =
        area % kPixelsPerThread == 0 && reinterpret_cast<uintptr_t>(input) % 16 == 0;
    auto const kernel =
        aligned ? channelsLastCopyKernel<T, kPixelsPerThread> : channelsLastCopyKernel<T, 1>;
    kernel<<<blocks, kThreads, 0, stream>>>(
        static_cast<T const*>(input), static_cast<WidePack<T>*>(output), features.channels, area);
  });
}

}  // namespace trtsurgeon::kernels
