#pragma once

#include "kernels/tensor.h"

namespace trtsurgeon::kernels {

struct WindowAxis {
  int input;
  int windows;
  int kernel;
  int stride;
  int dilation;
  int padBefore;
};

struct DeformSample {
  Features features;  // if channels-last, no 16 bytes may hold channels of two offset groups
  WindowAxis y, x;
  int offsetGroups;
  float const* offsets;  // [batch, offset group, kernel row, kernel column, (dy, dx), windows]
  float const* mask;     // the same without (dy, dx), or null
};

// Writes each window's samples as one tile of the output, in the layout of the input.
cudaError_t deformSample(DeformSample const& problem, void const* input, void* output,
                         cudaStream_t stream);

}  // namespace trtsurgeon::kernels
