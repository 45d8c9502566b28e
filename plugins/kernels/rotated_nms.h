#pragma once

#include "kernels/detection_nms.h"

namespace trtsurgeon::kernels {

// Boxes have five channels, in the outputs too. Of the rules, those for decoding boxes are unused.
struct RotatedNms : DetectionNms {
  bool fast;
  bool polygons;  // the true overlap, and not ProbIoU
};

// Never shrinks as the shape grows.
size_t rotatedNmsWorkspace(RotatedNms const& problem);

cudaError_t rotatedNms(RotatedNms const& problem, Detections outputs, void* workspace,
                       cudaStream_t stream);

}  // namespace trtsurgeon::kernels
