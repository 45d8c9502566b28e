// A block resamples one heatmap at the size of its box and keeps only the peak.
#include <cub/block/block_reduce.cuh>

#include "kernels/keypoints.h"
#include "kernels/selection.cuh"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 256;

// The four pixels and weights of ONNX's half-pixel cubic Resize along one axis.
struct Cubic {
  int at[4];
  float weight[4];

  __device__ Cubic(int target, int targetSize, int size) {
    constexpr float kA = -0.75f;
    float const source = (target + 0.5f) / (static_cast<float>(targetSize) / size) - 0.5f;
    float const floor = floorf(source);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float const d = fabsf(source - floor - (i - 1));
      at[i] = min(max(static_cast<int>(floor) + i - 1, 0), size - 1);
      weight[i] = i == 1 || i == 2 ? ((kA + 2) * d - (kA + 3)) * d * d + 1
                                   : ((kA * d - 5 * kA) * d + 8 * kA) * d - 4 * kA;
    }
  }
};

__global__ void __launch_bounds__(kThreads)
    keypointsKernel(Keypoints const problem, float* positions, float* scores) {
  int64_t const roi = blockIdx.x / problem.points;
  float const* const box = problem.boxes + 4 * roi;
  float* const position = positions + 3 * roi * problem.points + blockIdx.x % problem.points;
  float const rawWidth = box[2] - box[0], rawHeight = box[3] - box[1];
  if (!(rawWidth <= kLargestKeypointBox && rawHeight <= kLargestKeypointBox)) {
    if (threadIdx.x < 3) position[threadIdx.x * problem.points] = NAN;
    if (threadIdx.x == 0) scores[blockIdx.x] = NAN;
    return;
  }
  float const width = fmaxf(rawWidth, 1), height = fmaxf(rawHeight, 1);
  int const columns = ceilf(width), rows = ceilf(height);
  int64_t const first = int64_t{blockIdx.x} * problem.map.height * problem.map.width;

  auto const sample = [&](Cubic const& y, Cubic const& x) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      int64_t const line = first + int64_t{y.at[i]} * problem.map.width;
      float along = 0;
#pragma unroll
      for (int j = 0; j < 4; ++j) along += x.weight[j] * load(problem.heatmaps, line + x.at[j]);
      sum += along * y.weight[i];
    }
    return sum;
  };

  Key best = kNoKey;
  for (int column = threadIdx.x % kWarpSize; column < columns; column += kWarpSize) {
    Cubic const x(column, columns, problem.map.width);
    for (int row = threadIdx.x / kWarpSize; row < rows; row += kThreads / kWarpSize) {
      best = min(best, makeKey(sample({row, rows, problem.map.height}, x), row * columns + column));
    }
  }
  using Reduce = cub::BlockReduce<Key, kThreads>;
  __shared__ Reduce::TempStorage reduction;
  best = Reduce(reduction).Reduce(best, [](Key a, Key b) { return min(a, b); });
  if (threadIdx.x != 0) return;
  int const row = indexOf(best) / columns, column = indexOf(best) % columns;
  position[0] = (0.5f + column) * (width / columns) + box[0];
  position[problem.points] = (0.5f + row) * (height / rows) + box[1];
  position[2 * problem.points] = 1;
  scores[blockIdx.x] =
      sample({row, rows, problem.map.height}, {column, columns, problem.map.width});
}

}  // namespace

cudaError_t keypoints(Keypoints const& problem, float* positions, float* scores,
                      cudaStream_t stream) {
  unsigned const blocks = static_cast<unsigned>(problem.count) * problem.points;
  if (blocks > 0) keypointsKernel<<<blocks, kThreads, 0, stream>>>(problem, positions, scores);
  return cudaGetLastError();
}

}  // namespace trtsurgeon::kernels
