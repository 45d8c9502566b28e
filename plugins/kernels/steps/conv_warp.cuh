// How a convolution's warp multiplies, and finishes its sums. The filters are stored in an order
// that leaves each lane with four adjacent ones.
#pragma once

#include "kernels/steps/conv_block.cuh"

namespace trtsurgeon::kernels::steps {

// It has kM units of pixels by kN of filters; see `Variant`. A lane has two rows of each unit.
// If kPlain, the convolution ends with its first activation.
template <int kM, int kN, bool kSplits, int kHeld = 0, bool kPlain = false>
class Warp {
  static constexpr int kRows = 2 * kM;
  // Warps that share a sum each finish some of its rows: at most these.
  static constexpr int kOwnRows = kSplits ? kM : kRows;

  struct Operands {
    unsigned pixels[kM][4];
    uint4 weights[kN];
  };

  Block const& block_;
  Tiling const& tiling_;
  Finish const& finish_;
  int const lane_ = threadIdx.x % kWarpSize, warp_ = warpIndex();
  int const splits_ = kSplits ? tiling_.tile.splits : 1, split_ = warp_ & (splits_ - 1);
  int firstPixel_, firstFilter_, firstChannel_;
  int phaseY_ = 0, phaseX_ = 0;
  unsigned patchRows_[kM];
  int weightRow_;
  uint4 weights_[kHeld ? kHeld : 1][kN];
  int offsets_[kHeld ? kHeld : 1];
  uint2 biases_[kN];
  float sums_[kRows * kN * 4];
  Halves* target_;
  int pixels_[kOwnRows];  // of the target, or -1
  uint2 residuals_[kOwnRows][kN] = {};

  __device__ float* sums(int row, int unit) { return sums_ + (row * kN + unit) * 4; }
  __device__ int rowOf(int own) const { return split_ + own * splits_; }
  __device__ bool hasResidual() const { return !kPlain && finish_.residual.data; }
  __device__ bool hasFilters(int unit) const {
    return firstFilter_ + unit * kSide < tiling_.partFilters;
  }

  __device__ float4* partials(int warp, int row) const {
    return sharedAt<float4>(tiling_.partialsAt) + (warp * kRows + row) * kN * kWarpSize + lane_;
  }

  __device__ void findPatchRows() {
#pragma unroll
    for (int i = 0; i < kM; ++i) {
      Patch const& patch = tiling_.patch;
      int const last = tiling_.tile.height * tiling_.tile.width - 1;
      auto const [y, x] =
          tiling_.tileWidth.divide(min(firstPixel_ + i * kSide + lane_ % kSide, last));
      patchRows_[i] = sharedAddress(shared) + y * patch.outputRowBytes + x * patch.outputBytes +
                      lane_ / kSide * kCopyBytes;
      workOutNow(patchRows_[i]);
    }
  }

  // Those beyond its share are zeros, and meet the patch's first pixels.
  __device__ void holdWeights(int firstFilter) {
    int const first = split_ * tiling_.warpProducts;
    int const count = min(tiling_.warpProducts, tiling_.products - first);
#pragma unroll
    for (int j = 0; j < kN; ++j) {
      int const filter = firstFilter + j * kSide, real = filter < block_.paddedFilters ? count : 0;
      auto const* const own = block_.weightsOf(filter) + first * kWarpSize + lane_;
#pragma unroll
      for (int i = 0; i < kHeld; ++i)
        weights_[i][j] = readConstantIf(i < real, own + i * kWarpSize);
    }
    int const offset = lane_ < count ? block_.offsetOf(first + lane_) : 0;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) offsets_[i] = __shfl_sync(kWholeWarp, offset, i);
  }

  __device__ static void add(float* sums, unsigned const (&pixels)[kM][4],
                             uint4 const (&weights)[kN]) {
#pragma unroll
    for (int i = 0; i < kM * kN; ++i) {
      float* const upper = sums + (i / kN * 2 * kN + i % kN) * 4;
      uint4 const b = weights[i % kN];
      multiplyAdd(upper, upper + kN * 4, pixels[i / kN], b.x, b.y);
      multiplyAdd(upper + 2, upper + kN * 4 + 2, pixels[i / kN], b.z, b.w);
    }
  }

  template <int kCount, class Keep>
  __device__ void finishRows(int first, float (&values)[kCount], Keep keep, bool writes) {
    activate(values, finish_.activation);
    if ((kHeld && !kPlain) || hasResidual()) {
#pragma unroll
      for (int i = 0; i < kCount / 4; ++i)
        addTo(values + 4 * i, residuals_[first + i / kN][i % kN]);
    }
    if (!kPlain && __builtin_expect(finish_.last.function != Function::Identity, 0))
      activate(values, finish_.last);
    auto const each = [&](auto use) {
#pragma unroll
      for (int i = 0; i < kCount / 4; ++i) {
        int const own = first + i / kN, unit = i % kN;
        use(own, unit, rounded(values + 4 * i), pixels_[own] >= 0 && hasFilters(unit));
      }
    };
    each(keep);
    if (!writes) return;
    each([&](int own, int unit, uint2 bits, bool isReal) {
      writeIf(isReal, target_ + int64_t{pixels_[own]} * finish_.target.pitch + unit * kSide, bits);
    });
  }

 public:
  __device__ explicit Warp(Block const& block)
      : block_(block), tiling_(block.tiling), finish_(block.conv.finish) {
    Conv const& conv = block.conv;
    auto const [pixelWarp, filterWarp] = tiling_.filterWarps.divide(warp_ >> (__ffs(splits_) - 1));
    int const firstFilter = block.firstFilter + filterWarp * kN * kSide;
    if constexpr (kHeld > 0) holdWeights(firstFilter);
    firstPixel_ = pixelWarp * kM * kSide;
    firstChannel_ = firstFilter_ = firstFilter + lane_ % 4 * 4;
    if (block.hasParts) {
      if (conv.groups > 1) firstChannel_ += block.part * tiling_.partFilters;
      auto const [down, across] = tiling_.phasesAcross.divide(conv.groups > 1 ? 0 : block.part);
      phaseY_ = down - conv.crop.height, phaseX_ = across - conv.crop.width;
    }
    target_ = finish_.target.data + firstChannel_;
    weightRow_ =
        (split_ * tiling_.filterUnits.value() + filterWarp * kN) * kUnitBytes + lane_ * kCopyBytes;
    workOutNow(target_);
    if (kHeld == 0) workOutNow(weightRow_);
#pragma unroll
    for (int j = 0; j < kN; ++j) {
      biases_[j] = readIf(split_ == 0 && hasFilters(j), block.biases() + firstFilter_ + j * kSide);
    }
    findPatchRows();
  }

  // Goes on to its next pixels, if the tile has more.
  __device__ bool startNextPass() {
    firstPixel_ += tiling_.tile.pixelWarps * kM * kSide;
    if (firstPixel_ >= tiling_.tile.height * tiling_.tile.width) return false;
    findPatchRows();
    return true;
  }

  // The row and column of one of this lane's pixels in the tile, and its first filter in the block.
  __device__ Quotient placeOf(int own) const {
    return tiling_.tileWidth.divide(firstPixel_ + rowOf(own) * 8 + lane_ / 4);
  }
  __device__ int firstFilter() const { return firstFilter_ - block_.firstFilter; }

  // Finds this lane's pixels. `whenReady` comes before their residuals are read.
  template <class Call>
  __device__ void aim(Corner const& corner, Call whenReady) {
    Size const upscale = block_.hasParts ? block_.conv.upscale : Size{1, 1},
               size = finish_.target.size;
    int residuals[kOwnRows];
#pragma unroll
    for (int own = 0; own < kOwnRows; ++own) {
      auto const [down, across] = placeOf(own);
      int const y = (corner.y + down) * upscale.height + phaseY_;
      int const x = (corner.x + across) * upscale.width + phaseX_;
      bool const isReal = (rowOf(own) < kRows) & (down < tiling_.tile.height) &
                          isWithin(y, size.height) & isWithin(x, size.width);
      pixels_[own] = isReal ? (corner.image * size.height + y) * size.width + x : -1;
      residuals[own] = pixelIndex(finish_.residual, corner.image, y, x);
      workOutNow(pixels_[own]);
    }
    whenReady();
    if (!hasResidual()) return;
#pragma unroll
    for (int i = 0; i < kOwnRows * kN; ++i) {
      int const own = i / kN, unit = i % kN;
      residuals_[own][unit] =
          readIf(pixels_[own] >= 0 && hasFilters(unit),
                 pixelAt(finish_.residual, residuals[own]) + firstChannel_ + unit * kSide);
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

  __device__ void multiplyHeld() {
    // A single unit would have each instruction wait for the one before it.
    constexpr bool kAlternates = kM * kN == 1;
    float more[kRows * kN * 4] = {};
#pragma unroll
    for (int product = 0; product < kHeld; ++product) {
      unsigned pixels[kM][4];
#pragma unroll
      for (int i = 0; i < kM; ++i) loadMatrices(pixels[i], patchRows_[i] + offsets_[product]);
      add(kAlternates && product % 2 ? more : sums_, pixels, weights_[product]);
    }
#pragma unroll
    for (int i = 0; kAlternates && i < kRows * kN * 4; ++i) sums_[i] += more[i];
  }

  // With the weights in shared memory. The next operands are on their way while these are
  // multiplied.
  __device__ void multiply(int products, int patchAt, int weightsAt) {
    int const step = splits_, productBytes = tiling_.filterUnits.value() * kUnitBytes;
    int const* offsets = sharedAt<int>(tiling_.offsetsAt) + split_;
    int weights = weightRow_ + weightsAt, left = products - split_, offset = *offsets;
    auto const load = [&](Operands& operands) {
#pragma unroll
      for (int i = 0; i < kM; ++i)
        loadMatrices(operands.pixels[i], patchRows_[i] + patchAt + offset);
#pragma unroll
      for (int j = 0; j < kN; ++j) operands.weights[j] = *sharedAt<uint4>(weights + j * kUnitBytes);
      offsets += step, weights += step * productBytes;
      offset = *offsets;
    };
    auto const use = [&](Operands const& operands) {
      add(sums_, operands.pixels, operands.weights);
    };
    if (kSplits && left <= 0) return;
    Operands even, odd;
    load(even);
#pragma unroll 1
    for (; left > 2 * step; left -= 2 * step) {
      load(odd), use(even);
      load(even), use(odd);
    }
    if (left > step) load(odd);
    use(even);
    if (left > step) use(odd);
  }

  // Where this lane's first filter lies in a pointwise patch with the tile's outline.
  __device__ int placeIn(Patch const& patch, int own) const {
    auto const [down, across] = placeOf(own);
    return down * patch.outputRowBytes + across * patch.outputBytes + firstFilter_ * sizeof(Halves);
  }

  __device__ void end() {
    end([](int, int, uint2, bool) {}, true);
  }

  // `keep` gets each of its own rows and each unit, with their four values and whether the
  // target has them.
  template <class Keep>
  __device__ void end(Keep keep, bool writes) {
    if constexpr (!kSplits) {
      finishRows(0, sums_, keep, writes);
    } else {
#pragma unroll
      for (int i = 0; i < kRows * kN; ++i) {
        float const* const four = sums_ + 4 * i;
        partials(warp_, 0)[i * kWarpSize] = {four[0], four[1], four[2], four[3]};
      }
      __syncthreads();
#pragma unroll
      for (int own = 0; own < kOwnRows; ++own) {
        if (rowOf(own) >= kRows) return;
        float values[kN * 4] = {};
        auto const addPartials = [&](int from, int to) {
#pragma unroll
          for (int i = from * kN; i < to * kN; ++i) {
            float4 const more =
                partials(warp_ - split_, rowOf(own))[(i / kN * kRows * kN + i % kN) * kWarpSize];
            float* const four = values + i % kN * 4;
            four[0] += more.x, four[1] += more.y, four[2] += more.z, four[3] += more.w;
          }
        };
        if (splits_ == 2) addPartials(0, 2);
        if (splits_ >= 4) addPartials(0, 4);
        if (splits_ == 8) addPartials(4, 8);
        finishRows(own, values, keep, writes);
      }
    }
  }
};

}  // namespace trtsurgeon::kernels::steps
