// A block holds one tile of 16 bytes' worth of channels in shared memory. It reads the input once
// and grows each pool out of the next smaller one, along rows and then along columns.
#include "kernels/common.cuh"
#include "kernels/spp.h"

namespace trtsurgeon::kernels {
namespace {

constexpr int kMaxThreads = 512;
constexpr int kMaxWindowSide = 39;  // two windows of packs fit the 48 KiB that every GPU offers
static_assert(kMaxSppKernel < kMaxWindowSide);

struct Step {
  int radius;
  int slot;  // its place among the output's groups of channels
};

struct Plan {
  Features features;
  Size size;
  Size tile;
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

template <class P>
__device__ P bestAround(P const* centre, int at, int length, int step, int radius) {
  P best = P::filled(-INFINITY);
  for (int i = -min(radius, at); i <= min(radius, length - 1 - at); ++i) {
    best = larger(best, centre[i * step]);
  }
  return best;
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    sppKernel(__grid_constant__ Plan const plan, T const* __restrict__ input,
              T* __restrict__ output) {
  using P = WidePack<T>;
  int const channels = plan.features.channels;
  int const packs = ceilDiv(channels, P::kLanes);
  bool const planar = plan.features.layout == Layout::Planar;
  int64_t const area = int64_t{plan.size.height} * plan.size.width;

  uint64_t image = blockIdx.x;
  int const pack = takeCoordinate(image, packs);
  Span const xs(takeCoordinate(image, ceilDiv(plan.size.width, plan.tile.width)), plan.tile.width,
                plan.halo, plan.size.width);
  Span const ys(takeCoordinate(image, ceilDiv(plan.size.height, plan.tile.height)),
                plan.tile.height, plan.halo, plan.size.height);
  int const channel = pack * P::kLanes;
  int const width = xs.windowLength;
  int const pixels = ys.windowLength * width;
  auto const pixelOnMap = [&](int i) {
    return int64_t{ys.windowBegin + i / width} * plan.size.width + xs.windowBegin + i % width;
  };

  extern __shared__ uint4 shared[];
  P* const pooled = reinterpret_cast<P*>(shared);
  P* const alongRows = pooled + pixels;

  for (int i = threadIdx.x; i < pixels; i += blockDim.x) {
    P value = P::filled(0);
    if (planar) {
      T const* const source = input + (image * channels + channel) * area + pixelOnMap(i);
#pragma unroll
      for (int lane = 0; lane < P::kLanes; ++lane) {
        if (channel + lane < channels) value.lane[lane] = source[lane * area];
      }
    } else {
      value = reinterpret_cast<P const*>(input)[(image * area + pixelOnMap(i)) * packs + pack];
    }
    pooled[i] = value;
  }

  int radius = 0;
  for (int s = 0; s < plan.pools; ++s) {
    Step const step = plan.steps[s];
    int const growth = step.radius - radius;
    radius = step.radius;
    if (growth > 0) {
      __syncthreads();
      for (int i = threadIdx.x; i < pixels; i += blockDim.x) {
        alongRows[i] = bestAround(pooled + i, i % width, width, 1, growth);
      }
      __syncthreads();
    }
    for (int i = threadIdx.x; i < pixels; i += blockDim.x) {
      P const value = growth > 0
                          ? bestAround(alongRows + i, i / width, ys.windowLength, width, growth)
                          : pooled[i];
      pooled[i] = value;
      if (!ys.inTile(ys.windowBegin + i / width) || !xs.inTile(xs.windowBegin + i % width))
        continue;
      if (planar) {
        T* const target =
            output + ((image * plan.pools + step.slot) * channels + channel) * area + pixelOnMap(i);
#pragma unroll
        for (int lane = 0; lane < P::kLanes; ++lane) {
          if (channel + lane < channels) target[lane * area] = value.lane[lane];
        }
      } else {
        int64_t const group = (image * area + pixelOnMap(i)) * plan.pools + step.slot;
        reinterpret_cast<P*>(output)[group * packs + pack] = value;
      }
    }
  }
}

Plan makePlan(Spp const& problem) {
  Plan plan{problem.features, problem.size, {}, 0, problem.pools, {}};
  for (int i = 0; i < problem.pools; ++i) plan.steps[i] = {problem.kernels[i] / 2, i};
  std::stable_sort(plan.steps, plan.steps + plan.pools,
                   [](Step a, Step b) { return a.radius < b.radius; });
  plan.halo = plan.steps[plan.pools - 1].radius;
  auto const evenTile = [&](int size) {
    if (size <= kMaxWindowSide) return size;
    return ceilDiv(size, ceilDiv(size, kMaxWindowSide - 2 * plan.halo));
  };
  plan.tile = {evenTile(problem.size.height), evenTile(problem.size.width)};
  return plan;
}

}  // namespace

cudaError_t spp(Spp const& problem, void const* input, void* output, cudaStream_t stream) {
  auto const [height, width] = problem.size;
  if (problem.features.batch == 0 || problem.features.channels == 0 || height == 0 || width == 0) {
    return cudaSuccess;
  }
  Plan const plan = makePlan(problem);
  int const pixels = std::min(plan.tile.height + 2 * plan.halo, height) *
                     std::min(plan.tile.width + 2 * plan.halo, width);
  int const threads = std::min(ceilDiv(pixels, kWarpSize) * kWarpSize, kMaxThreads);
  int64_t const tiles = int64_t{plan.features.batch} * ceilDiv(height, plan.tile.height) *
                        ceilDiv(width, plan.tile.width);
  return launchTyped(plan.features.precision, [&](auto element) {
    using T = decltype(element);
    auto const blocks =
        static_cast<unsigned>(tiles * ceilDiv(plan.features.channels, WidePack<T>::kLanes));
    sppKernel<<<blocks, threads, 2 * pixels * sizeof(WidePack<T>), stream>>>(
        plan, static_cast<T const*>(input), static_cast<T*>(output));
  });
}

}  // namespace trtsurgeon::kernels
