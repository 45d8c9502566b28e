#pragma once

#include "kernels/tensor.h"

namespace trtsurgeon::kernels {

// Copies `*count` rows, held within [0, capacity], and writes how many that was to `size`.
struct Trim {
  void const* input;
  void* output;
  int64_t rowBytes;
  int capacity;
  int const* count;
  int* size;
};

cudaError_t trim(Trim const& problem, cudaStream_t stream);

}  // namespace trtsurgeon::kernels
