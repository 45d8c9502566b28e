#pragma once

#include "kernels/tensor.h"

namespace trtsurgeon::kernels {

struct PasteMasks {
  Floats masks;  // [count, mask.height, mask.width]
  Size mask;
  int const* boxes;  // [count, 4]: the first and last column and row that each mask covers
  int count;
  Size image;
};

// The output is [count, image.height, image.width], in the precision of the masks.
cudaError_t pasteMasks(PasteMasks const& problem, void* output, cudaStream_t stream);

}  // namespace trtsurgeon::kernels
