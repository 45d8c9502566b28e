#pragma once

#include "kernels/tensor.h"

namespace trtsurgeon::kernels {

constexpr int kLargestKeypointBox = 1 << 14;

struct Keypoints {
  Floats heatmaps;  // [count, points, map.height, map.width]
  Size map;
  float const* boxes;  // [count, 4]
  int count;
  int points;
};

// `positions` is [count, 3, points]: x, y and 1. `scores` is [count, points]. Both are NaN for a
// box with a side that is not a number up to kLargestKeypointBox.
cudaError_t keypoints(Keypoints const& problem, float* positions, float* scores,
                      cudaStream_t stream);

}  // namespace trtsurgeon::kernels
