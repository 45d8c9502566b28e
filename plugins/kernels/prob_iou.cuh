// ProbIoU takes a box as a Gaussian, and falls as the Bhattacharyya distance between two of them
// grows. A Measure of rotated_tile.cuh.
#pragma once

#include "kernels/rotated_tile.cuh"

namespace trtsurgeon::kernels {

constexpr double kProbIouEpsilon = 1e-7;

struct Covariance {
  float xx, yy, xy;

  __device__ float determinant() const { return xx * yy - xy * xy; }
};

using Gaussian = RotatedBox<Covariance>;

// Step for step as the op's definition rounds it.
__device__ inline float bhattacharyya(Gaussian const& p, Gaussian const& q) {
  constexpr float kEpsilon = kProbIouEpsilon;
  float const dx = p.footprint.x - q.footprint.x, dy = p.footprint.y - q.footprint.y;
  Covariance const &a = p.shape, &b = q.shape;
  Covariance const sum{a.xx + b.xx, a.yy + b.yy, a.xy + b.xy};
  float const joint = sum.determinant();
  float const offset = sum.xx * (dy * dy) + sum.yy * (dx * dx) - sum.xy * 2 * (dx * dy);
  float const own = sqrtf(fmaxf(a.determinant(), 0) * fmaxf(b.determinant(), 0)) * 4;
  return offset / ((joint + kEpsilon) * 4) + logf(joint / (own + kEpsilon) + kEpsilon) / 2;
}

struct ProbIou {
  using Shape = Covariance;
  template <int kSize>
  using Tile = RotatedTile<ProbIou, kSize>;

  float distance;  // below which the ProbIoU is above the threshold

  static ProbIou above(float threshold) {
    double const hellinger = 1.0 - threshold;
    double const distance = -std::log(1 + kProbIouEpsilon - hellinger * hellinger);
    return {distance > kProbIouEpsilon ? static_cast<float>(distance) : -INFINITY};
  }

  __device__ Gaussian boxOf(float const (&box)[kRotatedValues], int group) const {
    float const along = box[2] * box[2] / 12, across = box[3] * box[3] / 12;
    float sin, cos;
    sincosf(box[4], &sin, &cos);
    Covariance const covariance{along * (cos * cos) + across * (sin * sin),
                                along * (sin * sin) + across * (cos * cos),
                                (along - across) * cos * sin};
    // The distance is at least the centres' squared, over 4 times the sum of the largest variances.
    // The slack covers rounding, unless a box is so small, large or thin that rounding rules.
    float const largest = fmaxf(along, across), product = along * across;
    bool const bounded = product > fmaxf(1e-3f, 1e-4f * largest * largest) && product < 1e18f;
    float const reach = bounded ? 4 * (1.05f * distance + 0.02f) * largest : INFINITY;
    return {{box[0], box[1], reach, group}, covariance};
  }

  __device__ bool suppresses(Gaussian const& rival, Gaussian const& suspect) const {
    return bhattacharyya(suspect, rival) < distance;
  }
};

}  // namespace trtsurgeon::kernels
