#include "kernels/channels_last.h"
#include "kernels/common.cuh"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kTilePacks = kThreads / kWarpSize;
constexpr int kPixelsPerThread = 4;
constexpr int kTilePixels = kPixelsPerThread * kWarpSize;

// Warps read along the pixels and write along the channels, through a tile in shared memory.
template <class T>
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
  T const* const source = input + (image * channels + channel) * area + firstPixel + place;
  P loaded[kPixelsPerThread];
#pragma unroll
  for (int i = 0; i < kPixelsPerThread; ++i) {
    loaded[i] = P::filled(0);
#pragma unroll
    for (int lane = 0; lane < P::kLanes; ++lane) {
      if (firstPixel + place + i * kWarpSize < area && channel + lane < channels) {
        loaded[i].lane[lane] = source[lane * area + i * kWarpSize];
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kPixelsPerThread; ++i) tile[place + i * kWarpSize][warp] = loaded[i];
  __syncthreads();

  int const pack = threadIdx.x % kTilePacks;
  for (int pixel = threadIdx.x / kTilePacks; pixel < kTilePixels; pixel += kWarpSize) {
    if (firstPixel + pixel < area && firstPack + pack < packs) {
      output[(image * area + firstPixel + pixel) * packs + firstPack + pack] = tile[pixel][pack];
    }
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
    channelsLastCopyKernel<<<blocks, kThreads, 0, stream>>>(
        static_cast<T const*>(input), static_cast<WidePack<T>*>(output), features.channels, area);
  });
}

}  // namespace trtsurgeon::kernels
