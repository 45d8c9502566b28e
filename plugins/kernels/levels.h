// Which level of a feature pyramid a box belongs to.
#pragma once

#include "kernels/tensor.h"

namespace trtsurgeon::kernels {

constexpr int kMaxLevels = 16;

// Every formula in use rises with the box's area. `trtsurgeon replace` turns the model's own into
// ranges of areas, so no logarithm can round differently here.
struct LevelRule {
  int count;
  float leastArea[kMaxLevels];
  float mostArea[kMaxLevels];
  float pixelOffset;   // added to each side
  int flippedIsEmpty;  // a box flipped on either axis has area 0
  int otherLevel;      // for a negative or NaN area; -1 for none

  // -1 for none.
  __host__ __device__ int levelOf(float4 box) const {
    float area = (box.z - box.x + pixelOffset) * (box.w - box.y + pixelOffset);
    if (flippedIsEmpty && (box.z < box.x || box.w < box.y)) area = 0;
    if (!(area >= 0)) return otherLevel;
    for (int level = 0; level < count; ++level) {
      if (area >= leastArea[level] && area <= mostArea[level]) return level;
    }
    return -1;
  }
};

}  // namespace trtsurgeon::kernels
