// How a convolution's warp multiplies, and finishes its sums. The filters are stored in an order
// that leaves each lane with four adjacent ones.
#pragma once

#include "kernels/steps/conv_block.cuh"

namespace trtsurgeon::kernels::steps {

// A warp's sums: kM units of pixels by kN of filters. A lane has two rows of each unit of pixels.
template <int kM, int kN, bool kSplits>
class Warp {
  static constexpr int kRows = 2 * kM;
  // Warps that share a sum each finish some of its rows.
  static constexpr int kRowsAtOnce = kSplits ? 1 : kRows;

  struct Operands {
    unsigned pixels[kM][4], weights[kN][4];
  };

  Block const& block_;
  Tiling const& tiling_;
  Finish const& finish_;
  int const lane_ = threadIdx.x % kWarpSize, warp_ = warpIndex();
  int split_, firstPixel_, firstFilter_, firstChannel_;
  int phaseY_, phaseX_;
  unsigned patchRows_[kM], weightRow_;
  uint2 biases_[kN];
  float sums_[kRows / kRowsAtOnce][kRowsAtOnce * kN * 4];
  int pixels_[kRows];  // of the target, or -1
  uint2 residuals_[kRows][kN];

  __device__ float* sums(int row, int unit) {
    return sums_[row / kRowsAtOnce] + (row % kRowsAtOnce * kN + unit) * 4;
  }
  __device__ int splits() const { return kSplits ? tiling_.tile.splits : 1; }
  __device__ bool finishes(int row) const { return (row & (splits() - 1)) == split_; }
  __device__ bool hasFilters(int unit) const {
    return firstFilter_ + unit * kSide < tiling_.partFilters;
  }

  __device__ float4& partial(int warp, int row, int unit) const {
    return sharedAt<float4>(
        tiling_.partialsAt)[((warp * kRows + row) * kN + unit) * kWarpSize + lane_];
  }

 public:
  __device__ explicit Warp(Block const& block)
      : block_(block), tiling_(block.tiling), finish_(block.conv.finish) {
    Conv const& conv = block.conv;
    int const warp = warp_, position = warp >> (__ffs(splits()) - 1);
    int const pixelWarp = tiling_.filterWarps.divide(position).whole;
    int const filterWarp = tiling_.filterWarps.divide(position).rest;
    split_ = warp & (splits() - 1);
    firstPixel_ = pixelWarp * kM * kSide;
    firstFilter_ = block.firstFilter + filterWarp * kN * kSide + lane_ % 4 * 4;
    firstChannel_ = firstFilter_ + (conv.groups > 1 ? block.part * tiling_.partFilters : 0);
    auto const [down, across] = tiling_.phasesAcross.divide(conv.groups > 1 ? 0 : block.part);
    phaseY_ = down - conv.crop.height, phaseX_ = across - conv.crop.width;
    weightRow_ = sharedAddress(shared) +
                 (split_ * tiling_.filterUnits.value() + filterWarp * kN) * kUnitBytes +
                 lane_ * kCopyBytes;
    workOutNow(weightRow_), workOutNow(firstChannel_);
#pragma unroll
    for (int j = 0; j < kN; ++j) {
      biases_[j] = split_ == 0 && hasFilters(j) ? read<4>(block.biases() + firstFilter_ + j * kSide)
                                                : uint2{};
    }
#pragma unroll
    for (int i = 0; i < kM; ++i) {
      int const last = tiling_.tile.height * tiling_.tile.width - 1;
      auto const [y, x] =
          tiling_.tileWidth.divide(min(firstPixel_ + i * kSide + lane_ % kSide, last));
      Patch const& patch = tiling_.patch;
      patchRows_[i] = sharedAddress(shared) + y * patch.rowsPerOutput * patch.rowBytes +
                      x * (patch.period.value() * patch.pixelBytes + kCopyBytes) +
                      lane_ / kSide * kCopyBytes;
      workOutNow(patchRows_[i]);
    }
  }

  // Finds this lane's pixels. `whenReady` comes before their residuals are read.
  template <class Call>
  __device__ void aim(Corner const& corner, Call whenReady) {
    Size const upscale = block_.conv.upscale, size = finish_.target.size;
    int residuals[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      auto const [down, across] = tiling_.tileWidth.divide(firstPixel_ + row * 8 + lane_ / 4);
      int const y = (corner.y + down) * upscale.height + phaseY_;
      int const x = (corner.x + across) * upscale.width + phaseX_;
      bool const isReal = finishes(row) & (down < tiling_.tile.height) & isWithin(y, size.height) &
                          isWithin(x, size.width);
      pixels_[row] = isReal ? (corner.image * size.height + y) * size.width + x : -1;
      residuals[row] = pixelIndex(finish_.residual, corner.image, y, x);
      workOutNow(pixels_[row]);
    }
    whenReady();
    if (!finish_.residual.data) return;
#pragma unroll
    for (int i = 0; i < kRows * kN; ++i) {
      int const row = i / kN, unit = i % kN;
      residuals_[row][unit] =
          readIf(pixels_[row] >= 0 && hasFilters(unit),
                 pixelAt(finish_.residual, residuals[row]) + firstChannel_ + unit * kSide);
    }
  }

  __device__ void begin() {
#pragma unroll
    for (int unit = 0; unit < kN; ++unit) {
      auto const bias = widened(biases_[unit]);
#pragma unroll
      for (int i = 0; i < kRows * 4; ++i) sums(i / 4, unit)[i % 4] = bias.lane[i % 4];
    }
  }

  // The next operands are on their way while these are multiplied.
  __device__ void multiply(int products, int patchAt, int weightsAt) {
    int const step = splits(), productBytes = tiling_.filterUnits.value() * kUnitBytes;
    int const* offsets = sharedAt<int>(tiling_.offsetsAt) + split_;
    unsigned weights = weightRow_ + weightsAt;
    int left = products - split_, offset = *offsets;
    auto const load = [&](Operands& operands) {
#pragma unroll
      for (int i = 0; i < kM; ++i)
        loadMatrices(operands.pixels[i], patchRows_[i] + patchAt + offset);
#pragma unroll
      for (int j = 0; j < kN; ++j) loadMatrices(operands.weights[j], weights + j * kUnitBytes);
      offsets += step, weights += step * productBytes;
      offset = *offsets;
    };
    auto const add = [&](Operands const& operands) {
#pragma unroll
      for (int i = 0; i < kM; ++i) {
#pragma unroll
        for (int j = 0; j < 2 * kN; ++j) {
          unsigned const* const b = operands.weights[j / 2] + j % 2 * 2;
          multiplyAdd(sums(2 * i, 0) + 2 * j, sums(2 * i + 1, 0) + 2 * j, operands.pixels[i], b[0],
                      b[1]);
        }
      }
    };
    if (kSplits && left <= 0) return;
    Operands even, odd;
    load(even);
#pragma unroll 1
    for (; left > 2 * step; left -= 2 * step) {
      load(odd), add(even);
      load(even), add(odd);
    }
    if (left > step) load(odd);
    add(even);
    if (left > step) add(odd);
  }

  // Where this lane's first filter lies in a patch with the tile's outline.
  __device__ int placeIn(Patch const& patch, int row) const {
    auto const [down, across] = tiling_.tileWidth.divide(firstPixel_ + row * 8 + lane_ / 4);
    return down * patch.rowBytes + across * (patch.pixelBytes + kCopyBytes) +
           firstFilter_ * sizeof(Halves);
  }

  __device__ void end() {
    end([](int, int, uint2) {}, true);
  }

  // `keep` gets each row and unit with its four values.
  template <class Keep>
  __device__ void end(Keep keep, bool writes) {
    int const warp = warp_;
    if constexpr (kSplits) {
#pragma unroll
      for (int i = 0; i < kRows * kN; ++i) {
        float const* const four = sums(i / kN, i % kN);
        partial(warp, i / kN, i % kN) = {four[0], four[1], four[2], four[3]};
      }
      __syncthreads();
    }
#pragma unroll
    for (int first = 0; first < kRows; first += kRowsAtOnce) {
      if (!finishes(first)) continue;
      auto const addPartials = [&](int from, int to) {
#pragma unroll
        for (int i = from * kN; i < to * kN; ++i) {
          float4 const more = partial(warp ^ i / kN, first, i % kN);
          float* const four = sums(first, i % kN);
          four[0] += more.x, four[1] += more.y, four[2] += more.z, four[3] += more.w;
        }
      };
      if (splits() == 2) addPartials(1, 2);
      if (splits() >= 4) addPartials(1, 4);
      if (splits() == 8) addPartials(4, 8);
      activate(sums_[first / kRowsAtOnce], finish_.activation);
      if (finish_.residual.data) {
#pragma unroll
        for (int i = first * kN; i < (first + kRowsAtOnce) * kN; ++i)
          addTo(sums(i / kN, i % kN), residuals_[i / kN][i % kN]);
      }
      if (finish_.last.function != Function::Identity)
        activate(sums_[first / kRowsAtOnce], finish_.last);
#pragma unroll
      for (int i = first * kN; i < (first + kRowsAtOnce) * kN; ++i) {
        int const row = i / kN, unit = i % kN;
        float const* const four = sums(row, unit);
        uint2 const bits{rounded(four[0], four[1]), rounded(four[2], four[3])};
        bool const isReal = pixels_[row] >= 0 && hasFilters(unit);
        if (isReal) keep(row, unit, bits);
        writeIf(isReal && writes,
                pixelAt(finish_.target, pixels_[row]) + firstChannel_ + unit * kSide, bits);
      }
    }
  }
};

}  // namespace trtsurgeon::kernels::steps
