// A block holds one tile of 16 bytes' worth of channels in shared memory. It reads the input once
// and grows each pool out of the next smaller one, along rows and then along columns.
#include "kernels/early_launch.cuh"
#include "kernels/spp.h"

namespace trtsurgeon::kernels {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kMaxWindowSide = 39;  // two windows of packs fit the 48 KiB that every GPU offers
constexpr int kPixelsPerThread = 2;
static_assert(kMaxSppKernel < kMaxWindowSide);
static_assert(kMaxWindowSide * kMaxWindowSide <= kPixelsPerThread * kMaxThreads);

struct Step {
  int radius;
  int slot;  // its place among the output's groups of channels
};

struct Plan {
  Features features;
  Size size;
  Size tile;
  Size tiles;
  Pitches pitches;
  int halo;
  int pools;
  Step steps[kMaxSppPools];  // by rising radius
};

// A tile along one axis, and the window around it that its pools reach.
struct Span {
  int tileBegin, tileEnd, windowBegin, windowLength;

  __device__ Span(int index, int tile, int halo, int size)
      : tileBegin(index * tile),
        tileEnd(min(tileBegin + tile, size)),
        windowBegin(max(tileBegin - halo, 0)),
        windowLength(min(tileEnd + halo, size) - windowBegin) {}

  __device__ bool inTile(int at) const { return at >= tileBegin && at < tileEnd; }
};

// The largest within `radius` of a place. Beyond the ends it reads the ends again.
template <class P>
__device__ P bestAround(P const* centre, int at, int length, int step, int radius) {
  P best = larger(P::filled(-INFINITY), *centre);
#pragma unroll 2
  for (int i = 1; i <= radius; ++i) {
    best = larger(best, larger(centre[-min(i, at) * step], centre[min(i, length - 1 - at) * step]));
  }
  return best;
}

// A pixel of the window.
struct Pixel {
  int index, y, x;
  bool inWindow, inTile;
  int64_t onMap;
};

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    sppKernel(__grid_constant__ Plan const plan, T const* input, T* output) {
  using P = WidePack<T>;
  int const channels = plan.features.channels;
  int const packs = ceilDiv(channels, P::kLanes);
  bool const planar = plan.features.layout == Layout::Planar;
  int64_t const area = int64_t{plan.size.height} * plan.size.width;

  uint64_t image = blockIdx.x;
  int const pack = takeCoordinate(image, packs);
  Span const xs(takeCoordinate(image, plan.tiles.width), plan.tile.width, plan.halo,
                plan.size.width);
  Span const ys(takeCoordinate(image, plan.tiles.height), plan.tile.height, plan.halo,
                plan.size.height);
  int const channel = pack * P::kLanes;
  int const width = xs.windowLength;
  int const pixels = ys.windowLength * width;
  int const lanes = min(P::kLanes, channels - channel);

  extern __shared__ uint4 shared[];
  P* const pooled = reinterpret_cast<P*>(shared);
  P* const alongRows = pooled + pixels;

  takeTurn();
  Pixel own[kPixelsPerThread];
  P values[kPixelsPerThread];
#pragma unroll
  for (int i = 0; i < kPixelsPerThread; ++i) {
    int const index = i * blockDim.x + threadIdx.x, y = index / width, x = index - y * width;
    int const mapY = ys.windowBegin + y, mapX = xs.windowBegin + x;
    own[i] = {index,
              y,
              x,
              index < pixels,
              ys.inTile(mapY) && xs.inTile(mapX),
              int64_t{mapY} * plan.size.width + mapX};
    if (!own[i].inWindow) continue;
    if (planar) {
      T const* source = input + (image * channels + channel) * area + own[i].onMap;
#pragma unroll
      for (int lane = 0; lane < P::kLanes; ++lane, source += area) {
        values[i].lane[lane] = lane < lanes ? *source : T{};
      }
    } else {
      values[i] = *reinterpret_cast<P const*>(
          input + (image * area + own[i].onMap) * plan.pitches.input + channel);
    }
    pooled[index] = values[i];
  }

  int radius = 0;
  for (int s = 0; s < plan.pools; ++s) {
    Step const step = plan.steps[s];
    if (int const growth = step.radius - radius; growth > 0) {
      radius = step.radius;
      __syncthreads();
#pragma unroll
      for (Pixel const& pixel : own) {
        if (!pixel.inWindow) continue;
        alongRows[pixel.index] = bestAround(pooled + pixel.index, pixel.x, width, 1, growth);
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kPixelsPerThread; ++i) {
        if (!own[i].inWindow) continue;
        pooled[own[i].index] = values[i] =
            bestAround(alongRows + own[i].index, own[i].y, ys.windowLength, width, growth);
      }
    }
#pragma unroll
    for (int i = 0; i < kPixelsPerThread; ++i) {
      if (!own[i].inTile) continue;
      if (planar) {
        T* target =
            output + ((image * plan.pools + step.slot) * channels + channel) * area + own[i].onMap;
#pragma unroll
        for (int lane = 0; lane < P::kLanes; ++lane, target += area) {
          if (lane < lanes) *target = values[i].lane[lane];
        }
      } else {
        T* const pixel = output + (image * area + own[i].onMap) * plan.pitches.output;
        reinterpret_cast<P*>(pixel)[step.slot * packs + pack] = values[i];
      }
    }
  }
}

Plan makePlan(Spp const& problem) {
  Plan plan{problem.features, problem.size, {}, {}, problem.pitches, 0, problem.pools, {}};
  if (plan.pitches.input == 0) {
    int const lanes = plan.features.precision == Precision::Half ? 8 : 4;
    int const pitch = ceilDiv(plan.features.channels, lanes) * lanes;
    plan.pitches = {pitch, pitch * plan.pools};
  }
  for (int i = 0; i < problem.pools; ++i) plan.steps[i] = {problem.kernels[i] / 2, i};
  std::stable_sort(plan.steps, plan.steps + plan.pools,
                   [](Step a, Step b) { return a.radius < b.radius; });
  plan.halo = plan.steps[plan.pools - 1].radius;
  auto const evenTile = [&](int size) {
    if (size <= kMaxWindowSide) return size;
    return ceilDiv(size, ceilDiv(size, kMaxWindowSide - 2 * plan.halo));
  };
  plan.tile = {evenTile(problem.size.height), evenTile(problem.size.width)};
  plan.tiles = {ceilDiv(problem.size.height, plan.tile.height),
                ceilDiv(problem.size.width, plan.tile.width)};
  return plan;
}

}  // namespace

cudaError_t spp(Spp const& problem, void const* input, void* output, Queue queue) {
  auto const [height, width] = problem.size;
  if (problem.features.batch == 0 || problem.features.channels == 0 || height == 0 || width == 0) {
    return cudaSuccess;
  }
  Plan const plan = makePlan(problem);
  int const pixels = std::min(plan.tile.height + 2 * plan.halo, height) *
                     std::min(plan.tile.width + 2 * plan.halo, width);
  int64_t const tiles = int64_t{plan.features.batch} * plan.tiles.height * plan.tiles.width;
  return launchTyped(plan.features.precision, [&](auto element) {
    using T = decltype(element);
    auto const blocks =
        static_cast<unsigned>(tiles * ceilDiv(plan.features.channels, WidePack<T>::kLanes));
    // Few blocks finish sooner with a thread for each pixel.
    int const each = blocks < kBlocksToFillAGpu / 4 && pixels <= kMaxThreads ? 1 : kPixelsPerThread;
    int const threads = ceilDiv(pixels, each * kWarpSize) * kWarpSize;
    launchOn(queue, sppKernel<T>, {blocks, threads, 2 * pixels * sizeof(WidePack<T>)}, plan,
             static_cast<T const*>(input), static_cast<T*>(output));
  });
}

}  // namespace trtsurgeon::kernels
