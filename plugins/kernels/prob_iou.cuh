// Which rotated boxes suppress which. ProbIoU takes a box as a Gaussian, and falls as the
// Bhattacharyya distance between two of them grows.
#pragma once

#include "kernels/common.cuh"

namespace trtsurgeon::kernels {

constexpr double kProbIouEpsilon = 1e-7;

struct ProbIouThreshold {
  float distance;  // below which the ProbIoU is above the threshold

  static ProbIouThreshold of(float iou) {
    double const hellinger = 1.0 - iou;
    double const distance = -std::log(1 + kProbIouEpsilon - hellinger * hellinger);
    return {distance > kProbIouEpsilon ? static_cast<float>(distance) : -INFINITY};
  }
};

struct Covariance {
  float xx, yy, xy;

  __device__ float determinant() const { return xx * yy - xy * xy; }
};

// All that the quick test reads: boxes whose squared distance exceeds their summed reach are apart.
struct alignas(16) Footprint {
  float x, y, reach;
  int group;  // only boxes of one group suppress each other

  __device__ bool mayMeet(Footprint other) const {
    float const dx = x - other.x, dy = y - other.y;
    return (fmaf(dx, dx, dy * dy) <= reach + other.reach) & (group == other.group);
  }
};

struct Gaussian {
  Footprint footprint;
  Covariance covariance;
};

// From cx, cy, w, h and the angle.
__device__ inline Gaussian gaussianOf(float const (&box)[5], int group,
                                      ProbIouThreshold threshold) {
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
  float const reach = bounded ? 4 * (1.05f * threshold.distance + 0.02f) * largest : INFINITY;
  return {{box[0], box[1], reach, group}, covariance};
}

// Step for step as the op's definition rounds it.
__device__ inline float bhattacharyya(Gaussian const& p, Gaussian const& q) {
  constexpr float kEpsilon = kProbIouEpsilon;
  float const dx = p.footprint.x - q.footprint.x, dy = p.footprint.y - q.footprint.y;
  Covariance const &a = p.covariance, &b = q.covariance;
  Covariance const sum{a.xx + b.xx, a.yy + b.yy, a.xy + b.xy};
  float const joint = sum.determinant();
  float const offset = sum.xx * (dy * dy) + sum.yy * (dx * dx) - sum.xy * 2 * (dx * dy);
  float const own = sqrtf(fmaxf(a.determinant(), 0) * fmaxf(b.determinant(), 0)) * 4;
  return offset / ((joint + kEpsilon) * 4) + logf(joint / (own + kEpsilon) + kEpsilon) / 2;
}

// BoxTile's counterpart.
template <int kSize>
struct GaussianTile {
  struct Suspect {
    Gaussian box;
    ProbIouThreshold threshold;
  };

  Footprint footprints[kSize];
  Covariance covariances[kSize];

  __device__ void put(int at, Gaussian box) {
    footprints[at] = box.footprint;
    covariances[at] = box.covariance;
  }

  __device__ Gaussian get(int at) const { return {footprints[at], covariances[at]}; }

  // Bit i is set if box 32 * word + i lies before `end` and overlaps the suspect.
  __device__ unsigned suppressors(Suspect const& suspect, int word, int end) const {
    return suppressors(suspect, word, end, [](int) { return true; });
  }

  // Only among the boxes that `outranks(at)` the suspect.
  template <class Outranks>
  __device__ unsigned suppressors(Suspect const& suspect, int word, int end,
                                  Outranks outranks) const {
    int const first = word * kWarpSize;
    if (first >= end) return 0;
    unsigned near = 0;
#pragma unroll
    for (int i = 0; i < kWarpSize; ++i) {
      if (suspect.box.footprint.mayMeet(footprints[first + i])) near |= 1u << i;
    }
    if (end - first < kWarpSize) near &= (1u << (end - first)) - 1;
    unsigned found = 0;
    for (; near != 0; near &= near - 1) {
      int const i = __ffs(near) - 1;
      if (outranks(first + i) &&
          bhattacharyya(suspect.box, get(first + i)) < suspect.threshold.distance) {
        found |= 1u << i;
      }
    }
    return found;
  }
};

}  // namespace trtsurgeon::kernels
