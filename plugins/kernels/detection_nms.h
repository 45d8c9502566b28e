#pragma once

#include "kernels/tensor.h"

namespace trtsurgeon::kernels {

// A tensor of [images, anchors, channels], stored with either of the last two axes fastest.
struct Head {
  Floats values;
  int channels;
  bool channelsFirst;

  __host__ __device__ int64_t offset(int anchors, int64_t image, int anchor, int channel) const {
    int64_t const within =
        channelsFirst ? int64_t{channel} * anchors + anchor : int64_t{anchor} * channels + channel;
    return image * anchors * channels + within;
  }
};

// docs/ops/detection_nms.md says what each means.
struct DetectionRules {
  int maxOutput;
  float scoreThreshold;
  float iouThreshold;
  int centreSize;
  int firstScore;
  int objectness;
  int background;
  int classAgnostic;
  int bestClass;
  int sigmoid;
  int clips;
  float clipWidth, clipHeight;
  float pixelOffset;
};

struct DetectionNms {
  DetectionRules rules;
  int images;
  int anchors;
  Head boxes;  // four channels for each class, or the first four for all
  bool boxPerClass;
  Head scores;
  Floats priors;  // [1 or images, anchors, 4]; null data for none
  bool priorsPerImage;
};

// All are [images, maxOutput], with four values per box, and padded with zeros.
struct Detections {
  int* counts;  // [images]
  void* boxes;
  void* scores;
  int* classes;
  int* anchors;
};

// Each image's candidates in no order, as selection.cuh's keys of anchor * score channels +
// channel.
struct CandidateLists {
  unsigned long long* keys;  // [images, capacity]
  int* counts;               // [images]; may exceed the capacity
  int capacity;
};

// Follows clearWords, of the counts.
void listCandidates(DetectionNms const& problem, CandidateLists lists, cudaStream_t stream);

// Never shrinks as the shape grows.
size_t detectionNmsWorkspace(DetectionNms const& problem);

cudaError_t detectionNms(DetectionNms const& problem, Detections outputs, void* workspace,
                         cudaStream_t stream);

}  // namespace trtsurgeon::kernels
