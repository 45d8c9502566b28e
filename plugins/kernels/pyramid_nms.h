#pragma once

#include "kernels/detection_nms.h"
#include "kernels/levels.h"

namespace trtsurgeon::kernels {

// A map of [images, channels, height, width], from one of its channels on.
struct Plane {
  void const* map;  // null for none
  int channels;
  int first;
};

// One anchor for each cell. A map with more of them counts as so many levels.
struct HeadLevel {
  Plane scores, objectness, box[4], keypoints;
  int width, pixels;
  int firstAnchor;
  float stride;
  float anchor[2];  // width and height
};

// docs/ops/level_nms.md says what each means.
struct HeadCoding {
  enum Box { kDistances, kLogSize, kSize, kSquashed };
  enum Bounds { kFree, kClipped, kShifted };

  int box = kDistances;
  int bins = 1;
  float cellOffset = 0.5f;
  int sigmoid = 1;
  int root = 0;
  int peaks = 0;
  int bounds = kFree;
  float input[2] = {};  // width and height
  int keypoints = 0;
  int keypointWidth = 2;
  float keypointScale = 1;
  int keypointsInBox = 0;
};

// Of the rules, those for reading boxes and scores are unused, and `clips` is to the frame.
// Outputs are FP32.
struct PyramidNms {
  DetectionRules rules;
  HeadCoding coding;
  Features scores;         // its channels are the classes; all maps have its precision and layout
  float const* placement;  // of letterbox.h; null leaves the results in the input's pixels
  float* keypoints;        // the output [images, maxOutput, keypoints, keypointWidth]
  int anchors;
  int levelCount;
  HeadLevel levels[kMaxLevels];
};

// Never shrinks as the shapes grow.
size_t pyramidNmsWorkspace(PyramidNms const& problem);

cudaError_t pyramidNms(PyramidNms const& problem, Detections outputs, void* workspace,
                       cudaStream_t stream);

}  // namespace trtsurgeon::kernels
