// How a warp runs a depthwise convolution on the tile that its block has just made.
//
// Matrix instructions spare it widening each value, and sum in FP32 all the same. A product is two
// taps of eight channels, by two diagonal matrices of their weights.
#pragma once

#include "kernels/steps/conv_block.cuh"

namespace trtsurgeon::kernels::steps {

// It keeps one unit of channels, and takes a unit of pixels at a time. Like a convolution's warp,
// it gives each lane four adjacent channels of two pixels.
class DepthwiseWarp {
  static constexpr int kProducts = (kTailTaps + 1) / 2;

  Depthwise const& step_;
  DepthwiseTiling const& tiling_;
  Corner const corner_;
  int const lane_ = threadIdx.x % kWarpSize;
  bool hasChannels_;
  uint2 weights_[2 * kProducts] = {}, bias_;
  unsigned taps_[kProducts];  // where this lane's half of each product starts in shared memory
  Halves* target_;
  int firstPixel_, window_;
  int pixels_[2];  // of the target, or -1

  __device__ int pixelCount() const { return tiling_.outline.height * tiling_.outline.width; }

  __device__ void aim() {
    Patch const& patch = tiling_.patch;
    Size const size = step_.finish.target.size;
    auto const [row, column] =
        tiling_.width.divide(min(firstPixel_ + lane_ % kSide, pixelCount() - 1));
    window_ = row * patch.outputRowBytes + column * patch.outputBytes;
    workOutNow(window_);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      auto const [down, across] = tiling_.width.divide(firstPixel_ + i * 8 + lane_ / 4);
      int const y = corner_.y + down, x = corner_.x + across;
      bool const isReal =
          hasChannels_ & (down < tiling_.outline.height) & (y < size.height) & (x < size.width);
      pixels_[i] = isReal ? (corner_.image * size.height + y) * size.width + x : -1;
      workOutNow(pixels_[i]);
    }
  }

  __device__ void convolveUnit() const {
    auto const bias = widened(bias_);
    float sums[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) sums[i] = bias.lane[i % 4];
#pragma unroll
    for (int product = 0; product < kProducts; ++product) {
      uint2 const first = weights_[2 * product], second = weights_[2 * product + 1];
      unsigned pixels[2][4];
      loadMatrices(pixels[0], taps_[product] + window_);
      loadMatrices(pixels[1], taps_[product] + window_ + kCopyBytes);
      multiplyAdd(sums, sums + 4, pixels[0], first.x, second.x);
      multiplyAdd(sums + 2, sums + 6, pixels[1], first.y, second.y);
    }
    activate(sums, step_.finish.activation);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      writeIf(pixels_[i] >= 0, target_ + int64_t{pixels_[i]} * step_.finish.target.pitch,
              rounded(sums + 4 * i));
    }
  }

 public:
  __device__ DepthwiseWarp(DepthwisePair const& pair, DepthwiseTiling const& tiling,
                           Block const& head)
      : step_(pair.tail), tiling_(tiling), corner_(head.cornerOf(head.firstTile, tiling.outline)) {
    auto const [turn, unit] = tiling.head.filterUnits.divide(warpIndex());
    int const channels = step_.source.channels;
    int const channel = head.firstFilter + unit * kSide + lane_ % 4 * 4 - pair.channel;
    hasChannels_ = isWithin(channel, channels);
    // Lane 4 c + q has rows 2 q and 2 q + 1 of column c.
    bool const meetsDiagonal = hasChannels_ && lane_ / 8 == lane_ % 4;
    Halves const* row = step_.weights + channel;
#pragma unroll
    for (int tap = 0; tap < kTailTaps; ++tap, row += channels) {
      workOutNow(row);
      weights_[tap] = readIf(meetsDiagonal, row);
    }
    bias_ = readIf(hasChannels_, row);
#pragma unroll
    for (int product = 0; product < kProducts; ++product) {
      int const first = 2 * product, second = min(first + 1, kTailTaps - 1);
      taps_[product] = sharedAddress(shared) + unit * kSide * sizeof(Halves) +
                       (lane_ < kSide ? tiling.tapsAt[first] : tiling.tapsAt[second]);
      workOutNow(taps_[product]);
    }
    target_ = step_.finish.target.data + channel;
    workOutNow(target_);
    firstPixel_ = turn < tiling.warpsPerUnit ? turn * kSide : pixelCount();
    aim();
  }

  // Of the head's tile, which is the patch under this one.
  __device__ Corner patchCorner() const {
    auto const& [down, across] = step_.window;
    return {corner_.image, corner_.y * down.stride - down.before,
            corner_.x * across.stride - across.before};
  }

  // Where a lane of the head leaves its first four filters, or -1 if the pixel is not of the tile.
  // Their two pairs lie in the unit's two matrices, which brings them back to one lane here.
  __device__ int placeOf(Quotient pixel, int filter) const {
    int const place = tiling_.tapsAt[0] + tiling_.patch.offset(pixel.whole, pixel.rest) +
                      (filter & -kSide) * sizeof(Halves) + lane_ % 4 * sizeof(unsigned);
    return pixel.whole < tiling_.patch.height ? place : -1;
  }

  __device__ static void put(int place, int unit, uint2 bits) {
    if (place < 0) return;
    *sharedAt<unsigned>(place + 2 * unit * kCopyBytes) = bits.x;
    *sharedAt<unsigned>(place + (2 * unit + 1) * kCopyBytes) = bits.y;
  }

  // Leaves only the diagonals. It waits for the weights, so it comes after the copies have begun.
  __device__ void begin() {
    unsigned const diagonal = lane_ / 4 % 2 ? 0xffff0000 : 0xffff;
#pragma unroll
    for (int tap = 0; tap < kTailTaps; ++tap) {
      weights_[tap].x &= diagonal, weights_[tap].y &= diagonal;
      workOutNow(weights_[tap].x), workOutNow(weights_[tap].y);
    }
  }

  __device__ void convolve() {
    if (firstPixel_ >= pixelCount()) return;
    while (true) {
      convolveUnit();
      firstPixel_ += tiling_.warpsPerUnit * kSide;
      if (firstPixel_ >= pixelCount()) return;
      aim();
    }
  }
};

}  // namespace trtsurgeon::kernels::steps
