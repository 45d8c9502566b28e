#pragma once

#include "kernels/tensor.h"

namespace trtsurgeon::kernels {

// docs/ops/letterbox.md says what each means.
enum Fit { kCentred, kTopLeft, kStretch };

struct Letterbox {
  Precision framePrecision, imagePrecision;  // an FP32 image needs FP32 frames
  int batch;
  Size frame;
  Size image;
  int pixelLanes;  // values stored for each pixel of a channels-last half image, 4 or 8; else 0
  Fit fit;
  int fill;
  bool reversesChannels;
  float mean[3], deviation[3];
};

// `placement` receives left, top, gain x, gain y, and the frame's width and height.
cudaError_t letterbox(Letterbox const& problem, void const* frames, void* images, float* placement,
                      cudaStream_t stream);

}  // namespace trtsurgeon::kernels
