#pragma once

#include "kernels/levels.h"

namespace trtsurgeon::kernels {

struct Distribute {
  LevelRule levels;
  Floats rois;  // [count, 4]
  int count;
  int const* perImage;  // [images], or null for one image; ROIs beyond their sum go nowhere
  int images;
};

// Rows beyond a level's total are zeros, as is the restore index of a ROI with no level.
struct Distributed {
  void* rois;     // [levels, count, 4]
  int* sources;   // [levels, count]: the input row of each
  int* perImage;  // [levels, images]
  int* restore;   // [count]: each input's row, were the levels joined without padding
};

cudaError_t distribute(Distribute const& problem, Distributed outputs, cudaStream_t stream);

}  // namespace trtsurgeon::kernels
