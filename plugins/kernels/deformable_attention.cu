#include "kernels/bilinear.cuh"
#include "kernels/deformable_attention.h"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 128;

struct Level {
  int64_t firstPixel;
  Size size;
};

__device__ Level levelOf(DeformableAttention const& problem, int point) {
  Level found{};
  int64_t end = 0;
  for (int level = 0, firstPoint = 0; level < problem.levels; ++level) {
    Size const size{max(__ldg(problem.sizes + 2 * level), 0),
                    max(__ldg(problem.sizes + 2 * level + 1), 0)};
    int64_t const start = min(end, int64_t{problem.pixels} + 1);
    end = start + int64_t{size.height} * size.width;
    if (point >= firstPoint) found = end <= problem.pixels ? Level{start, size} : Level{};
    firstPoint = problem.pointEnds[level];
  }
  return found;
}

__device__ float gridAt(float const* grid, uint64_t at) { return __ldg(grid + at); }
__device__ float gridAt(__half const* locations, uint64_t at) {
  return 2 * __half2float(__ldg(locations + at)) - 1;
}

// A warp takes one head of one query. There are few of those, so the time is that of one thread:
// the points are spread over the warp too, each to a team of 2^teamBits threads.
template <class P, class Position>
__global__ void __launch_bounds__(kThreads)
    deformableAttentionKernel(__grid_constant__ DeformableAttention const problem,
                              P* __restrict__ output, int teamBits, uint64_t rows) {
  uint64_t const row = globalThread() / kWarpSize;
  if (row >= rows) return;
  uint64_t image = row;
  int const head = takeCoordinate(image, problem.heads);
  takeCoordinate(image, problem.queries);
  int const packs = problem.channels / P::kLanes, points = problem.pointEnds[problem.levels - 1];
  int const place = threadIdx.x % kWarpSize, team = 1 << teamBits;
  int64_t const step = int64_t{problem.heads} * packs;
  P const* const values =
      static_cast<P const*>(problem.values.data) + image * problem.pixels * step + head * packs;
  auto const* const positions = static_cast<Position const*>(problem.positions.data);
  auto const* const weights = static_cast<Position const*>(problem.weights.data);

  for (int firstPack = 0; firstPack < packs; firstPack += team) {
    int const pack = firstPack + (place & (team - 1));
    auto sums = Pack<float, P::kLanes>::filled(0);
    for (int point = place >> teamBits; point < points && pack < packs;
         point += kWarpSize >> teamBits) {
      uint64_t const at = row * points + point;
      float const x = gridAt(positions, 2 * at), y = gridAt(positions, 2 * at + 1);
      float const weight = __ldg(weights + at);
      auto const [firstPixel, size] = levelOf(problem, point);
      BilinearSample const sample(((y + 1) * size.height - 1) / 2, ((x + 1) * size.width - 1) / 2,
                                  size);
      sample.addTo(sums, weight, values + firstPixel * step + pack, step);
    }
    for (int distance = team; distance < kWarpSize; distance *= 2) {
#pragma unroll
      for (int lane = 0; lane < P::kLanes; ++lane) {
        sums.lane[lane] += __shfl_xor_sync(kWholeWarp, sums.lane[lane], distance);
      }
    }
    if (place < team && pack < packs) output[row * packs + pack] = rounded<P>(sums);
  }
}

template <class P>
void launch(DeformableAttention const& problem, void* output, cudaStream_t stream) {
  int64_t const rows = int64_t{problem.batch} * problem.queries * problem.heads;
  if (rows == 0 || problem.channels == 0) return;
  int teamBits = 0;
  while (1 << teamBits < std::min(problem.channels / P::kLanes, kWarpSize)) ++teamBits;
  auto const kernel = problem.positions.precision == Precision::Half
                          ? deformableAttentionKernel<P, __half>
                          : deformableAttentionKernel<P, float>;
  kernel<<<blocksFor(rows * kWarpSize, kThreads), kThreads, 0, stream>>>(
      problem, static_cast<P*>(output), teamBits, rows);
}

}  // namespace

cudaError_t deformableAttention(DeformableAttention const& problem, void* output,
                                cudaStream_t stream) {
  return launchTyped(problem.values.precision, [&](auto element) {
    using T = decltype(element);
    auto const addresses =
        reinterpret_cast<uintptr_t>(problem.values.data) | reinterpret_cast<uintptr_t>(output);
    bool const wide = problem.channels % WidePack<T>::kLanes == 0 && addresses % 16 == 0;
    (wide ? launch<WidePack<T>> : launch<Pack<T, 1>>)(problem, output, stream);
  });
}

}  // namespace trtsurgeon::kernels
