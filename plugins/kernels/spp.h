#pragma once

#include "kernels/tensor.h"

namespace trtsurgeon::kernels {

constexpr int kMaxSppKernel = 31;
constexpr int kMaxSppPools = 8;

// Centred max pools of stride 1, joined along the channels. With more than one pool,
// channels-last maps must have no padding channels.
struct Spp {
  Features features;
  Size size;
  int const* kernels;  // odd; 1 copies the input
  int pools;
  Pitches pitches = {};
};

cudaError_t spp(Spp const& problem, void const* input, void* output, Queue queue);

}  // namespace trtsurgeon::kernels
