#pragma once

#include "kernels/levels.h"

namespace trtsurgeon::kernels {

struct DeformableAttention {
  Floats values;     // [batch, pixels, heads, channels], level after level and row after row
  Floats positions;  // [batch, queries, heads, points, 2] as x, y from -1 to 1; from 0 to 1 in half
  Floats weights;    // [batch, queries, heads, points], in the precision of the positions
  int const* sizes;  // [levels, 2] as height, width
  int batch, pixels, queries, heads, channels;
  int levels;
  int pointEnds[kMaxLevels];  // the points of each level and of those before it
};

// The output is [batch, queries, heads, channels]. A level that lies beyond the values gives zeros.
cudaError_t deformableAttention(DeformableAttention const& problem, void* output,
                                cudaStream_t stream);

}  // namespace trtsurgeon::kernels
