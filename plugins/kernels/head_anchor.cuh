// One anchor of a head: its scores, box and keypoints, read where the convolutions left them.
#pragma once

#include "kernels/pyramid_nms.h"
#include "kernels/selection.cuh"

namespace trtsurgeon::kernels {

// One pixel's channels. P is a single value for planar maps.
template <class P>
struct Channels {
  P const* packs;
  int step, first;

  __device__ Channels(Plane const& plane, int pixels, int64_t image, int pixel)
      : first(plane.first) {
    int const count = ceilDiv(plane.channels, P::kLanes);
    bool const planar = P::kLanes == 1;
    packs = static_cast<P const*>(plane.map) + image * pixels * count +
            int64_t{pixel} * (planar ? 1 : count);
    step = planar ? pixels : 1;
  }

  // Packs count from the map's first channel, and values from the plane's.
  __device__ P pack(int index) const { return readOnly(packs + int64_t{index} * step); }

  __device__ float at(int place) const {
    unsigned const channel = first + place;
    return packs[int64_t{channel / P::kLanes} * step].lane[channel % P::kLanes];
  }
};

// A NaN stays.
__device__ inline float within(float value, float most) {
  return value < 0 ? 0 : value > most ? most : value;
}

// Axis 0 is x, and coordinates are in the input's pixels.
template <class P>
struct Anchor {
  PyramidNms const& problem;
  HeadLevel const& level;
  int64_t image;
  int index;

  __device__ static Anchor of(PyramidNms const& problem, int64_t image, int index) {
    int level = 0;
    while (level + 1 < problem.levelCount && problem.levels[level + 1].firstAnchor <= index)
      ++level;
    return {problem, problem.levels[level], image, index};
  }

  __device__ int pixel() const { return index - level.firstAnchor; }

  __device__ int cell(int axis) const {
    return axis == 0 ? pixel() % level.width : pixel() / level.width;
  }

  __device__ Channels<P> read(Plane const& plane) const {
    return {plane, level.pixels, image, pixel()};
  }

  __device__ float objectness() const {
    return level.objectness.map ? sigmoid(read(level.objectness).at(0)) : 1;
  }

  __device__ Key key(int label, float stored, float objectness) const {
    HeadCoding const& coding = problem.coding;
    float const product = (coding.sigmoid ? sigmoid(stored) : stored) * objectness;
    float const score = coding.root ? sqrtf(product) : product;
    bool const passes = score > problem.rules.scoreThreshold && label != problem.rules.background &&
                        (!coding.peaks || isPeak(label, stored));
    return passes ? makeKey(score, index * problem.scores.channels + label) : kNoKey;
  }

  __device__ bool isPeak(int label, float stored) const {
    int const x = cell(0), y = cell(1), height = level.pixels / level.width;
    bool isHighest = true;
    for (int row = max(y - 1, 0); row < min(y + 2, height); ++row) {
      for (int column = max(x - 1, 0); column < min(x + 2, level.width); ++column) {
        Channels<P> const other(level.scores, level.pixels, image, row * level.width + column);
        isHighest &= !(other.at(label) > stored);
      }
    }
    return isHighest;
  }

  // The expected value of the side's bins, in strides.
  __device__ float distance(int side) const {
    int const bins = problem.coding.bins;
    Channels<P> const logits = read(level.box[side]);
    if (bins == 1) return logits.at(0);
    float largest = -INFINITY, total = 0, weighted = 0;
#pragma unroll 8
    for (int bin = 0; bin < bins; ++bin) largest = fmaxf(largest, logits.at(bin));
#pragma unroll 8
    for (int bin = 0; bin < bins; ++bin) {
      float const chance = expf(logits.at(bin) - largest);
      total += chance;
      weighted += chance * bin;
    }
    return weighted / total;
  }

  // For a box that is a centre and a size.
  __device__ float size(int axis) const {
    float const stored = read(level.box[2 + axis]).at(0);
    if (problem.coding.box == HeadCoding::kSize) return stored * level.anchor[axis];
    if (problem.coding.box == HeadCoding::kLogSize) return expf(stored) * level.anchor[axis];
    float const root = 2 * sigmoid(stored);
    return root * root * level.anchor[axis];
  }

  // x1, y1, x2 or y2
  __device__ float coordinate(int side) const {
    HeadCoding const& coding = problem.coding;
    int const axis = side % 2;
    float const origin = cell(axis) + coding.cellOffset, limit = coding.input[axis];
    float edge;
    if (coding.box == HeadCoding::kDistances) {
      float const reach = distance(side);
      edge = (side < 2 ? origin - reach : origin + reach) * level.stride;
    } else {
      float const stored = read(level.box[axis]).at(0), length = size(axis);
      float const step = coding.box == HeadCoding::kSquashed ? 2 * sigmoid(stored) : stored;
      edge = (origin + step) * level.stride - length / 2;
      if (coding.bounds == HeadCoding::kShifted) edge = within(edge, limit);
      if (side >= 2) edge += length;
    }
    return coding.bounds == HeadCoding::kFree ? edge : within(edge, limit);
  }

  // `part` is an axis, or 2 for the visibility.
  __device__ float keypoint(int point, int part) const {
    HeadCoding const& coding = problem.coding;
    Channels<P> const values = read(level.keypoints);
    int const first = point * coding.keypointWidth;
    if (part == 2) return sigmoid(values.at(first + 2));
    if (coding.keypointsInBox) return coordinate(part) + values.at(first + 1 - part) * size(part);
    float const unit = coding.keypointScale * level.anchor[part];
    return cell(part) * level.stride + values.at(first + part) * unit;
  }
};

}  // namespace trtsurgeon::kernels
