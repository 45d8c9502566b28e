#pragma once

#include "kernels/tensor.h"

namespace trtsurgeon::kernels {

// docs/ops/letterbox.md says what each means.
enum Fit { kCentred, kTopLeft, kStretch };

struct Preparation {
  Size image;
  Fit fit;
  int fill;
  bool reversesChannels;
  float mean[3], deviation[3];
};

enum class FrameType { Single, Half, Bytes };

// How a half image lies in memory, if channels-last.
struct Pixels {
  int lanes = 0;  // values written for each pixel, 4 or 8; 0 for a planar image
  int pitch = 0;  // values from one pixel, or block, to the next
  // With this, the image is moved by `margin` onto zeros, and 2x2 pixels of 4 lanes lie together.
  Size blocks = {};
  Size margin = {};
};

struct Letterbox {
  Preparation preparation;
  FrameType frameType;
  Precision imagePrecision;  // not FP32 from half frames
  int batch;
  Size frame;
  Pixels pixels;
};

// `placement` receives left, top, gain x, gain y, and the frame's width and height.
cudaError_t letterbox(Letterbox const& problem, void const* frames, void* images, float* placement,
                      Queue queue);

}  // namespace trtsurgeon::kernels
