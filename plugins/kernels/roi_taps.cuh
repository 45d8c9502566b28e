// The average of a bin's samples as a weighted sum of pixels. Bilinear weights are a product of one
// per row and one per column, and samples that share a pixel need it read only once.
#pragma once

#include "kernels/roi_geometry.cuh"

namespace trtsurgeon::kernels {

struct alignas(8) WeightedPixel {
  int offset;  // in packs
  float weight;
};

struct BinPixels {
  WeightedPixel const* pixels;
  int count;
};

// For each bin of a ROI, its pixels along one axis. Lives in shared memory.
class PixelTable {
 public:
  static constexpr int kMostBins = 64;

  __device__ static bool holds(RoiAxis const& axis, int bins) {
    return bins <= kMostBins && 2 * axis.samples * bins <= kMostPixels;
  }

  __device__ void fill(RoiAxis const& axis, int bin, int step) {
    int const samples = axis.samples;
    WeightedPixel* const pixels = pixels_ + 2 * samples * bin;
    int count = 0;
    auto const add = [&](int pixel, float weight) {
      // Samples rise unless the ROI is flipped, so a pixel seen before is among the last two.
      for (int i = max(count - 2, 0); i < count; ++i) {
        if (pixels[i].offset == pixel * step) return void(pixels[i].weight += weight);
      }
      pixels[count++] = {pixel * step, weight};
    };
    for (int sample = 0; sample < samples; ++sample) {
      Tap const tap = axis.tap(bin, sample);
      if (tap.onMap) add(tap.low, tap.lowWeight), add(tap.high, tap.highWeight);
    }
    spans_[bin] = {2 * samples * bin, count};
  }

  __device__ BinPixels of(int bin) const { return {pixels_ + spans_[bin].x, spans_[bin].y}; }

 private:
  static constexpr int kMostPixels = 256;
  WeightedPixel pixels_[kMostPixels];
  int2 spans_[kMostBins];  // start and count
};

// All that a block needs to average the bins of one ROI from a channels-last map.
struct RoiTables {
  uint4 const* map;  // null if the ROI is not one for tables
  float share;       // of one sample in its bin
  PixelTable rows, columns;

  // A thread for each row of bins and each column calls this.
  __device__ void fill(RoiAlign const& problem, Region const& region, int packs) {
    auto const [height, width] = problem.sampling.output;
    int64_t const imagePacks = int64_t{region.y.size} * region.x.size * packs;
    bool const suits = region.valid && !problem.sampling.takeMax && imagePacks <= INT32_MAX &&
                       PixelTable::holds(region.y, height) && PixelTable::holds(region.x, width);
    if (threadIdx.x == 0) {
      map = suits ? static_cast<uint4 const*>(region.data) + region.image * imagePacks : nullptr;
      share = 1 / (region.y.samples * region.x.samples);
    }
    if (!suits) return;
    bool const isRow = threadIdx.x < height;
    RoiAxis axis = region.x;
    if (isRow) axis = region.y;
    (isRow ? rows : columns)
        .fill(axis, threadIdx.x - (isRow ? 0 : height), (isRow ? region.x.size : 1) * packs);
  }
};

// Adds kRows x kColumns pixels, with all their loads in flight at once.
template <int kRows, int kColumns, class P>
__device__ void addPatch(P const* __restrict__ map, WeightedPixel const* rows,
                         WeightedPixel const (&columns)[kColumns], float (&sums)[P::kLanes]) {
  P values[kRows][kColumns];
#pragma unroll
  for (int i = 0; i < kRows * kColumns; ++i) {
    values[i / kColumns][i % kColumns] =
        readOnly(map + (rows[i / kColumns].offset + columns[i % kColumns].offset));
  }
#pragma unroll
  for (int i = 0; i < kRows * kColumns; ++i) {
    float const weight = rows[i / kColumns].weight * columns[i % kColumns].weight;
#pragma unroll
    for (int lane = 0; lane < P::kLanes; ++lane) {
      sums[lane] = fmaf(weight, values[i / kColumns][i % kColumns].lane[lane], sums[lane]);
    }
  }
}

template <int kColumns, class P>
__device__ void addColumns(P const* __restrict__ map, BinPixels rows, WeightedPixel const* first,
                           float (&sums)[P::kLanes]) {
  WeightedPixel columns[kColumns];
#pragma unroll
  for (int i = 0; i < kColumns; ++i) columns[i] = first[i];
#pragma unroll 1
  for (int row = 0; row + 1 < rows.count; row += 2) {
    addPatch<2>(map, rows.pixels + row, columns, sums);
  }
  if (rows.count % 2 != 0) addPatch<1>(map, rows.pixels + rows.count - 1, columns, sums);
}

template <class P>
__device__ P weightedSum(P const* __restrict__ map, BinPixels rows, BinPixels columns,
                         float scale) {
  float sums[P::kLanes] = {};
#pragma unroll 1
  for (int done = 0; done < columns.count; done += 4) {
    WeightedPixel const* const first = columns.pixels + done;
    switch (columns.count - done) {
      case 1: addColumns<1>(map, rows, first, sums); break;
      case 2: addColumns<2>(map, rows, first, sums); break;
      case 3: addColumns<3>(map, rows, first, sums); break;
      default: addColumns<4>(map, rows, first, sums);
    }
  }
  P result;
#pragma unroll
  for (int lane = 0; lane < P::kLanes; ++lane) result.lane[lane] = sums[lane] * scale;
  return result;
}

}  // namespace trtsurgeon::kernels
