#pragma once

#include "kernels/levels.h"
#include "kernels/top_k.h"

namespace trtsurgeon::kernels {

// An image's values on one map count as a row, pixel by pixel and then channel by channel.
struct ScoreMap {
  void const* data;
  int channels;
  int pixels;  // times the channels, below 2^31
  int k;       // at most that product
};

struct ScoreRules {
  int sigmoid;   // a value's score is its sigmoid, and not itself
  int filtered;  // only scores above the threshold take part
  float threshold;
};

struct PyramidTopK {
  Precision precision;
  Layout layout;
  int batch;
  int levels;
  ScoreMap maps[kMaxLevels];
  ScoreRules rules;
};

// Never shrinks as the shapes grow.
size_t pyramidTopKWorkspace(PyramidTopK const& problem);

// The outputs hold the levels side by side: values, and not their scores, and indices are
// [batch, the sum of k], and counts is [batch, levels].
cudaError_t pyramidTopK(PyramidTopK const& problem, TopKOutputs outputs, void* workspace,
                        cudaStream_t stream);

}  // namespace trtsurgeon::kernels
