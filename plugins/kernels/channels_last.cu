#include "kernels/channels_last.h"
#include "kernels/early_launch.cuh"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kSlabPacks = kThreads / kWarpSize;
constexpr int kPixelsPerThread = 4;
constexpr int kTilePixels = kPixelsPerThread * kWarpSize;

// Tiles are runs of pixels in the order of a plane, numbered through all levels and images.
struct Tiles {
  void* copies[kMaxLevels];
  int64_t starts[kMaxLevels + 1];
  unsigned* marks;  // for each tile, a bit for each kPixelsPerThread that are read; null for all
};

__host__ __device__ int64_t areaOf(FeatureMap const& map) {
  return int64_t{map.size.height} * map.size.width;
}

// The first and the last pixel along an axis that a ROI's samples can read.
__device__ int2 reachOf(float from, float to, float scale, int size) {
  from *= scale, to *= scale;
  float const rounding = 0.01f + 1e-5f * (fabsf(from) + fabsf(to));
  return {min(__float2int_rd(fmaxf(fminf(from, to) - 0.5f - rounding, 0)), size - 1),
          max(min(__float2int_rd(fminf(fmaxf(from, to) + 2 + rounding, INFINITY)), size - 1), 0)};
}

// A warp takes a ROI, and each of its threads a row.
__global__ void __launch_bounds__(kThreads)
    markKernel(__grid_constant__ RoiAlign const problem, __grid_constant__ Tiles const tiles) {
  admitNextKernel();
  int64_t const roi = min(globalThread() / kWarpSize, uint64_t(problem.count - 1));
  float4 const box = loadFour(problem.rois, roi);
  int const image = problem.images[roi];
  int const level = problem.levels.count == 0 ? 0 : problem.levels.levelOf(box);
  awaitPreviousKernel();
  if (level < 0 || image < 0 || image >= problem.features.batch) return;
  FeatureMap const& map = problem.maps[level];
  if (areaOf(map) == 0) return;
  int2 const rows = reachOf(box.y, box.w, map.scale, map.size.height);
  int2 const columns = reachOf(box.x, box.z, map.scale, map.size.width);
  unsigned* const marks =
      tiles.marks + tiles.starts[level] + image * ceilDiv(areaOf(map), kTilePixels);
  for (int64_t row = rows.x + threadIdx.x % kWarpSize; row <= rows.y; row += kWarpSize) {
    uint64_t const first = (row * map.size.width + columns.x) / kPixelsPerThread;
    uint64_t const last = (row * map.size.width + columns.y) / kPixelsPerThread;
    for (uint64_t word = first / kWarpSize; word <= last / kWarpSize; ++word) {
      unsigned bits = kWholeWarp;
      if (word == first / kWarpSize) bits &= kWholeWarp << first % kWarpSize;
      if (word == last / kWarpSize) bits &= kWholeWarp >> (kWarpSize - 1 - last % kWarpSize);
      atomicOr(marks + word, bits);
    }
  }
}

// One pack of channels, kRun pixels at a time.
template <int kRun, class T, class IsWanted>
__device__ void readPixels(T const* source, int64_t area, int channels, IsWanted isWanted,
                           WidePack<T> (&turned)[kPixelsPerThread]) {
  using Run = Pack<T, kRun>;
#pragma unroll
  for (int i = 0; i < kPixelsPerThread; i += kRun) {
    int const pixel = i * kWarpSize + threadIdx.x % kWarpSize * kRun;
    bool const wanted = isWanted(pixel);
#pragma unroll
    for (int lane = 0; lane < WidePack<T>::kLanes; ++lane) {
      Run const run = wanted && lane < channels
                          ? readOnly(reinterpret_cast<Run const*>(source + lane * area + pixel))
                          : Run::filled(0);
#pragma unroll
      for (int j = 0; j < kRun; ++j) turned[i + j].lane[lane] = run.lane[j];
    }
  }
}

// Warps read along the pixels and write along the channels, through shared memory.
template <class T, int kRun>
__device__ void copyTile(RoiAlign const& problem, Tiles const& tiles, int level, uint64_t image,
                         int firstPack, unsigned marks,
                         WidePack<T> (&staged)[kTilePixels][kSlabPacks + 1]) {
  using P = WidePack<T>;
  int64_t const area = areaOf(problem.maps[level]);
  int64_t const first = int64_t{takeCoordinate(image, ceilDiv(area, kTilePixels))} * kTilePixels;
  int const pixels = min(area - first, int64_t{kTilePixels});
  auto const isWanted = [&](int pixel) {
    return pixel < pixels && (marks >> pixel / kPixelsPerThread & 1);
  };
  int const warp = threadIdx.x / kWarpSize, place = threadIdx.x % kWarpSize;
  int const channels = problem.features.channels, channel = (firstPack + warp) * P::kLanes;
  auto const* const input = static_cast<T const*>(problem.maps[level].data);
  P turned[kPixelsPerThread];
  readPixels<kRun>(input + (image * channels + channel) * area + first, area, channels - channel,
                   isWanted, turned);
#pragma unroll
  for (int i = 0; i < kPixelsPerThread; ++i) staged[i * kWarpSize + place][warp] = turned[i];
  __syncthreads();

  int const packs = ceilDiv(channels, P::kLanes), pack = threadIdx.x % kSlabPacks;
  P* const target =
      static_cast<P*>(tiles.copies[level]) + (image * area + first) * packs + firstPack + pack;
#pragma unroll
  for (int i = 0; i < kPixelsPerThread; ++i) {
    int const pixel = i * kWarpSize + threadIdx.x / kSlabPacks;
    int const row = pixel % kRun * kWarpSize + pixel / kRun;
    if (isWanted(pixel) && firstPack + pack < packs)
      target[int64_t{pixel} * packs] = staged[row][pack];
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, 6)
    channelsLastKernel(__grid_constant__ RoiAlign const problem,
                       __grid_constant__ Tiles const tiles, unsigned slabs) {
  __shared__ WidePack<T> staged[kTilePixels][kSlabPacks + 1];
  unsigned const tile = blockIdx.x / slabs;
  int level = 0;
  while (tiles.starts[level + 1] <= tile) ++level;
  takeTurn();
  unsigned const marks = tiles.marks ? __ldcg(tiles.marks + tile) : kWholeWarp;
  if (marks == 0) return;
  FeatureMap const& map = problem.maps[level];
  uint64_t const place = tile - tiles.starts[level];
  int const firstPack = blockIdx.x % slabs * kSlabPacks;
  if (areaOf(map) % kPixelsPerThread == 0 && reinterpret_cast<uintptr_t>(map.data) % 16 == 0) {
    copyTile<T, kPixelsPerThread>(problem, tiles, level, place, firstPack, marks, staged);
  } else {
    copyTile<T, 1>(problem, tiles, level, place, firstPack, marks, staged);
  }
}

int64_t elementBytes(Features const& features) {
  return features.precision == Precision::Half ? 2 : 4;
}

}  // namespace

int64_t channelsLastPixelBytes(Features const& features) {
  return ceilDiv(elementBytes(features) * features.channels, 16) * 16;
}

RoiAlign toChannelsLast(RoiAlign const& problem, void* workspace, void* output,
                        cudaStream_t stream) {
  Features const& features = problem.features;
  int64_t const pixelBytes = channelsLastPixelBytes(features);
  RoiAlign turned = problem;
  turned.features.layout = Layout::ChannelsLast;
  Tiles tiles{};
  auto* next = static_cast<char*>(workspace);
  for (int level = 0; level < kMaxLevels; ++level) {
    int64_t const area = areaOf(problem.maps[level]);
    turned.maps[level].data = tiles.copies[level] = next;
    next += features.batch * area * pixelBytes;
    tiles.starts[level + 1] = tiles.starts[level] + features.batch * ceilDiv(area, kTilePixels);
  }
  int64_t const count = tiles.starts[kMaxLevels];
  unsigned const slabs = ceilDiv(pixelBytes, 16 * kSlabPacks);
  dim3 const blocks(count * slabs);
  auto const kernel = features.precision == Precision::Half ? channelsLastKernel<__half>
                                                            : channelsLastKernel<float>;

  // A copy that the GPU makes in one go takes less time than the marking.
  Size const bins = problem.sampling.output;
  int64_t const outputBytes =
      elementBytes(features) * features.channels * problem.count * bins.height * bins.width;
  bool const holdsMarks = 4 * count <= outputBytes && reinterpret_cast<uintptr_t>(output) % 4 == 0;
  if (blocks.x <= kBlocksToFillAGpu || !holdsMarks) {
    kernel<<<blocks, kThreads, 0, stream>>>(problem, tiles, slabs);
    return turned;
  }
  tiles.marks = static_cast<unsigned*>(output);
  clearWords(tiles.marks, count, stream);
  dim3 const markers(blocksFor(int64_t{problem.count} * kWarpSize, kThreads));
  launchNext(markKernel, {markers, kThreads}, stream, problem, tiles);
  launchNext(kernel, {blocks, kThreads}, stream, problem, tiles, slabs);
  return turned;
}

}  // namespace trtsurgeon::kernels
