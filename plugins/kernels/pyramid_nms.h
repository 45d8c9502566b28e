#pragma once

#include "kernels/detection_nms.h"
#include "kernels/levels.h"

namespace trtsurgeon::kernels {

struct HeadLevel {
  void const* sides;   // [images, 4 * bins, height, width]
  void const* logits;  // [images, classes, height, width]
  int width, pixels;
  int firstAnchor;
  float stride;
};

// Of the rules, those for reading boxes and scores are unused. Outputs are FP32.
struct PyramidNms {
  DetectionRules rules;
  Features logits;  // the sides have the same precision and layout
  int bins;
  int anchors;
  int levelCount;
  HeadLevel levels[kMaxLevels];
};

// Never shrinks as the shapes grow.
size_t pyramidNmsWorkspace(PyramidNms const& problem);

cudaError_t pyramidNms(PyramidNms const& problem, Detections outputs, void* workspace,
                       cudaStream_t stream);

}  // namespace trtsurgeon::kernels
