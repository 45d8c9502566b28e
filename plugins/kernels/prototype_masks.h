#pragma once

#include "kernels/tensor.h"

namespace trtsurgeon::kernels {

constexpr int kMostPrototypes = 1024;
constexpr int kMostMaskRows = 1 << 24;  // in a batch

struct PrototypeMasks {
  Features features;  // of the prototypes
  Size map;
  void const* prototypes;
  int rows;                   // for each image, padding included
  float const* coefficients;  // [batch, rows, channels]
  float const* boxes;         // [batch, rows, 4]
  int const* counts;          // [batch]
  Size mask;
  bool packed;
};

struct KeptMasks {
  void* masks;  // [batch, rows, height, width] in half, or with 32 pixels in each word
  int* counts;  // [batch]
  int* order;   // [batch, rows]
};

size_t prototypeMasksWorkspace(int64_t allRows);

cudaError_t prototypeMasks(PrototypeMasks const& problem, KeptMasks outputs, void* workspace,
                           cudaStream_t stream);

}  // namespace trtsurgeon::kernels
