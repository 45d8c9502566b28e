#pragma once

#include "kernels/tensor.h"

namespace trtsurgeon::kernels {

// One spatial axis of a pool. Around the input lie zeros, which take part in the maximum, and
// around those lies padding, which does not.
struct PoolAxis {
  int input;
  int output;
  int kernel;
  int stride;
  int dilation;
  int padBefore;
  int zerosBefore;
  int zerosAfter;
};

struct MaxPool {
  Features features;
  PoolAxis y;
  PoolAxis x;
  float slope;  // of a LeakyRelu on the result; 1 for none
  Pitches pitches = {};
};

cudaError_t maxPool(MaxPool const& pool, void const* input, void* output, Queue queue);

}  // namespace trtsurgeon::kernels
