#pragma once

#include "kernels/levels.h"

namespace trtsurgeon::kernels {

constexpr int kMostTurnedBins = 2048;

struct FeatureMap {
  void const* data;
  Size size;
  float scale;  // from ROI coordinates to pixels of this map
};

struct RoiSampling {
  Size output;
  int ratio;      // samples per bin and axis; 0 takes about one per pixel
  int halfPixel;  // shift by half a pixel, and allow ROIs smaller than a pixel
  int takeMax;
};

struct RoiAlign {
  Features features;
  FeatureMap maps[kMaxLevels];
  LevelRule levels;  // with a count of 0, every ROI is pooled from the first map
  RoiSampling sampling;
  Floats rois;        // [count, 4] as x1, y1, x2, y2
  int const* images;  // [count]
  int count;
  Layout outputLayout;  // that of the features, or Planar for up to kMostTurnedBins bins
};

// Never shrinks as the shapes grow.
size_t roiAlignWorkspace(RoiAlign const& problem);

// A ROI that is not finite, or that has no level or no image in the batch, gives zeros.
cudaError_t roiAlign(RoiAlign const& problem, void* output, void* workspace, cudaStream_t stream);

}  // namespace trtsurgeon::kernels
