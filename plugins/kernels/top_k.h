#pragma once

#include "kernels/tensor.h"

namespace trtsurgeon::kernels {

struct TopKShape {
  int rows;
  int length;
  int k;  // at most the length
};

struct TopK {
  TopKShape shape;
  Floats values;  // [rows, length]
  bool integers;  // the values are int32
  bool largest;
  int const* mask;  // 0 for elements that take no part; may be null
};

// Values and indices are [rows, k], padded with zeros; counts is [rows].
struct TopKOutputs {
  void* values;
  int* indices;
  int* counts;
};

// Never shrinks as the shape grows.
size_t topKWorkspace(TopKShape const& shape);

cudaError_t topK(TopK const& problem, TopKOutputs outputs, void* workspace, cudaStream_t stream);

}  // namespace trtsurgeon::kernels
