// The true overlap of two rotated rectangles. A Measure of rotated_tile.cuh.
//
// An affine map keeps an IoU, so one rectangle becomes the square from -1 to 1. Clamping the
// other's outline to that square gives an outline of what they share, whose area is the integral
// of x dy. That needs no list of corners, and has no special case where edges touch or coincide.
#pragma once

#include "kernels/rotated_tile.cuh"

namespace trtsurgeon::kernels {

struct HalfSides {
  float x, y;    // from the centre to the end of the width
  float aspect;  // the height over the width; NaN for a box that overlaps nothing
};

using Rectangle = RotatedBox<HalfSides>;

__device__ inline float clampToSquare(float value) { return fminf(fmaxf(value, -1), 1); }

// Of the clamped x over the clamped y. Step for step as the op's definition rounds it.
__device__ inline float integralAlong(float2 from, float2 to) {
  float const y0 = clampToSquare(from.y), y1 = clampToSquare(to.y);
  float const slope = (to.x - from.x) / (to.y - from.y);
  float const x0 = from.x + (y0 - from.y) * slope, x1 = from.x + (y1 - from.y) * slope;
  float const left = fminf(x1, -1) - fminf(x0, -1), right = fmaxf(x1, 1) - fmaxf(x0, 1);
  float const first = clampToSquare(x0), last = clampToSquare(x1);
  // The three stretches have one sign, so their weighted mean is sound however short they are.
  float const inside = last - first, length = left + right + inside;
  float const mean = length == 0 ? first : (right - left + inside * (first + last) / 2) / length;
  return y0 == y1 ? 0 : mean * (y1 - y0);
}

struct PolygonIou {
  using Shape = HalfSides;
  template <int kSize>
  using Tile = RotatedTile<PolygonIou, kSize>;

  float threshold;

  // Rounding can leave boxes that are apart less than this.
  static PolygonIou above(float threshold) { return {std::max(threshold, 1e-5f)}; }

  __device__ Rectangle boxOf(float const (&box)[kRotatedValues], int group) const {
    float const width = box[2], height = box[3];
    float sin, cos;
    sincosf(box[4], &sin, &cos);
    // Circles of the radii r and s meet within r + s, whose square is at most 2 r^2 + 2 s^2.
    float const reach = (width * width + height * height) / 2;
    float const aspect = width > 0 && height > 0 ? height / width : NAN;
    return {{box[0], box[1], reach, group}, {width / 2 * cos, width / 2 * sin, aspect}};
  }

  __device__ bool suppresses(Rectangle const& rival, Rectangle const& suspect) const {
    HalfSides const &a = rival.shape, &b = suspect.shape;
    float const perWidth = 1 / (a.x * a.x + a.y * a.y), perHeight = perWidth / a.aspect;
    auto const mapped = [&](float x, float y) {
      return float2{(a.x * x + a.y * y) * perWidth, (a.x * y - a.y * x) * perHeight};
    };
    float2 const centre =
        mapped(suspect.footprint.x - rival.footprint.x, suspect.footprint.y - rival.footprint.y);
    float2 const u = mapped(b.x, b.y), v = mapped(-b.y * b.aspect, b.x * b.aspect);
    float const area = (u.x * v.y - u.y * v.x) * 4;
    auto const iou = [&](float shared) {
      shared = fminf(shared, fminf(area, 4));
      return shared / (area + 4 - shared);
    };

    // They share no more than the square does with the suspect's upright bounds.
    auto const covered = [](float middle, float half) {
      return clampToSquare(middle + half) - clampToSquare(middle - half);
    };
    float const most =
        covered(centre.x, fabsf(u.x) + fabsf(v.x)) * covered(centre.y, fabsf(u.y) + fabsf(v.y));
    if (!(iou(most) > 0.99f * threshold)) return false;

    auto const corner = [&](float along, float across) {
      return float2{centre.x + (along * u.x + across * v.x),
                    centre.y + (along * u.y + across * v.y)};
    };
    float2 const p = corner(1, 1), q = corner(-1, 1), r = corner(-1, -1), s = corner(1, -1);
    return iou(integralAlong(p, q) + integralAlong(q, r) + integralAlong(r, s) +
               integralAlong(s, p)) > threshold;
  }
};

}  // namespace trtsurgeon::kernels
