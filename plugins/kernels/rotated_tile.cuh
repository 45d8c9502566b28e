// BoxTile's counterpart for rotated boxes: a quick test of their distance, then a Measure's.
//
// A Measure has a Shape, `boxOf(values, group)` for cx, cy, w, h and the angle, and
// `suppresses(rival, suspect)`.
#pragma once

#include "kernels/common.cuh"

namespace trtsurgeon::kernels {

constexpr int kRotatedValues = 5;

// All that the quick test reads: boxes whose squared distance exceeds their summed reach are apart.
struct alignas(16) Footprint {
  float x, y, reach;
  int group;  // only boxes of one group suppress each other

  __device__ bool mayMeet(Footprint other) const {
    float const dx = x - other.x, dy = y - other.y;
    return (fmaf(dx, dx, dy * dy) <= reach + other.reach) & (group == other.group);
  }
};

// A Shape of over three floats would not leave suppressInBlock its shared memory.
template <class Shape>
struct RotatedBox {
  Footprint footprint;
  Shape shape;
};

template <class Measure, int kSize>
struct RotatedTile {
  using Shape = typename Measure::Shape;

  struct Suspect {
    RotatedBox<Shape> box;
    Measure measure;
  };

  Footprint footprints[kSize];
  Shape shapes[kSize];

  __device__ void put(int at, RotatedBox<Shape> box) {
    footprints[at] = box.footprint;
    shapes[at] = box.shape;
  }

  __device__ RotatedBox<Shape> get(int at) const { return {footprints[at], shapes[at]}; }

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
      if (outranks(first + i) && suspect.measure.suppresses(get(first + i), suspect.box)) {
        found |= 1u << i;
      }
    }
    return found;
  }
};

}  // namespace trtsurgeon::kernels
