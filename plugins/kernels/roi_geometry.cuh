// Where a ROI's samples fall. The arithmetic follows onnxruntime's step by step, so that a sample
// on the edge of the map is inside for both or for neither.
#pragma once

#include "kernels/common.cuh"
#include "kernels/roi_align.h"

namespace trtsurgeon::kernels {

// The two pixels that a sample lies between, along one axis.
struct Tap {
  int low, high;
  float lowWeight, highWeight;
  bool onMap;
};

struct SampleRange {
  float first;
  int count;
};

struct RoiAxis {
  float start;
  float binSize;
  float samples;  // per bin; a float, since an adaptive count can be any size
  int size;

  __device__ RoiAxis(float from, float to, int size, float scale, int bins,
                     RoiSampling const& sampling)
      : size(size) {
    float const shift = sampling.halfPixel ? 0.5f : 0.f;
    start = from * scale - shift;
    float length = (to * scale - shift) - start;
    if (!sampling.halfPixel && length < 1) length = 1;
    binSize = length / bins;
    samples = sampling.ratio > 0 ? sampling.ratio : ceilf(binSize);
  }

  __device__ bool usable() const { return size > 0 && samples > 0 && isfinite(binSize); }

  __device__ Tap tap(int bin, float sample) const {
    float at = start + bin * binSize + (sample + 0.5f) * binSize / samples;
    if (!(at >= -1 && at <= size)) return {0, 0, 0, 0, false};
    at = fminf(fmaxf(at, 0), size - 1);
    int const low = static_cast<int>(at);
    float const fraction = at - low;
    return {low, min(low + 1, size - 1), 1 - fraction, fraction, true};
  }

  // Adaptive samples are over half a pixel apart, so a bin far larger than the map has few on it.
  __device__ SampleRange samplesNearMap(int bin, bool adaptive) const {
    float const most = 2.f * size + 8;
    if (!adaptive || samples <= most) return {0, static_cast<int>(samples)};
    float const first = fmaxf(floorf((-1 - (start + bin * binSize)) / binSize * samples) - 2, 0);
    return {first, static_cast<int>(fminf(fmaxf(samples - first, 0), most))};
  }
};

struct Region {
  void const* data;
  int image;
  RoiAxis y, x;
  bool valid;
};

__device__ inline Region locate(RoiAlign const& problem, int64_t roi) {
  auto const [x1, y1, x2, y2] = loadFour(problem.rois, roi);
  int const image = problem.images[roi];
  int const level = problem.levels.count == 0 ? 0 : problem.levels.levelOf({x1, y1, x2, y2});
  FeatureMap const& map = problem.maps[max(level, 0)];
  RoiSampling const& sampling = problem.sampling;
  RoiAxis const y(y1, y2, map.size.height, map.scale, sampling.output.height, sampling);
  RoiAxis const x(x1, x2, map.size.width, map.scale, sampling.output.width, sampling);
  bool const finite = isfinite(x1) && isfinite(y1) && isfinite(x2) && isfinite(y2);
  bool const inBatch = image >= 0 && image < problem.features.batch;
  return {map.data, image, y, x, finite && inBatch && level >= 0 && y.usable() && x.usable()};
}

}  // namespace trtsurgeon::kernels
