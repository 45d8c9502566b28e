#pragma once

#include "kernels/tensor.h"

namespace trtsurgeon::kernels {

// A setting that is fixed, unless it is read from the device at run time.
template <class T>
struct Setting {
  T fixed;
  T const* onDevice;
};

struct NmsShape {
  int batch;
  int classes;
  int boxes;
  int capacity;  // the most rows that one class of one image can give
};

constexpr int kAbsentGroup = INT32_MIN;  // of a box that is no candidate

struct Nms {
  NmsShape shape;
  Floats boxes;       // [batch, boxes, 4]
  Floats scores;      // [batch, classes, boxes]
  int const* groups;  // [batch, boxes] or null; only boxes of one group suppress each other
  bool centreSize;
  bool filtersScores;
  Setting<int> maxOutput;
  Setting<float> iouThreshold;
  Setting<float> scoreThreshold;
};

// Never shrinks as the shape grows.
size_t nmsWorkspace(NmsShape const& shape);

// `rows` is [batch * classes * capacity, 3]: `*count` rows of image, class and box, then zeros.
cudaError_t nmsRows(Nms const& problem, int* rows, int* count, void* workspace,
                    cudaStream_t stream);

// For one image and class. `indices` is [capacity]: `*count` boxes, then zeros.
cudaError_t nmsIndices(Nms const& problem, int* indices, int* count, void* workspace,
                       cudaStream_t stream);

}  // namespace trtsurgeon::kernels
