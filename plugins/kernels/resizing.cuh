// OpenCV's bilinear resize of bytes, in its own integer arithmetic.
#pragma once

#include <type_traits>

namespace trtsurgeon::kernels {

constexpr int kChannels = 3;

// Where a resized frame lies along one axis of an image.
struct Span {
  int source, start, length;
  double step;  // source pixels for each of the image's

  static Span of(int source, int start, int length) {
    return {source, start, length, 1 / (1.0 * length / source)};
  }

  __device__ bool covers(int pixel) const { return pixel >= start && pixel < start + length; }
};

struct alignas(16) Taps {
  int pixel[2], weight[2];
};

// Beyond an edge OpenCV moves a column's position, but only a row's taps. That rounds differently.
__device__ inline Taps tapsAt(Span const& span, int pixel, bool snapsToEdges) {
  constexpr float kWeightUnit = 2048;
  int const last = span.source - 1;
  float at = static_cast<float>((pixel - span.start + 0.5) * span.step - 0.5);
  if (snapsToEdges) at = fminf(fmaxf(at, 0), last);
  int const first = min(__float2int_rd(at), last);
  float const fraction = at - floorf(at);
  int const secondWeight = __float2int_rn(fraction * kWeightUnit);
  // At whole ratios the second has no weight, and half of the rows need not be read.
  int const second = first + (secondWeight != 0);
  return {{max(first, 0), min(max(second, 0), last)},
          {__float2int_rn((1 - fraction) * kWeightUnit), secondWeight}};
}

// One pixel of the resized frame. `pixelAt(tap, column)` gives the channels of a source pixel in
// the row of that tap of `down`.
template <class PixelAt>
__device__ void blend(PixelAt pixelAt, Taps const& down, Taps const& across,
                      int (&bytes)[kChannels]) {
  int sums[kChannels] = {2, 2, 2};
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    auto const left = pixelAt(i, across.pixel[0]), right = pixelAt(i, across.pixel[1]);
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      // Floats stay so, which is exact and spares slow conversions.
      constexpr bool kIsWhole = std::is_integral_v<std::decay_t<decltype(left[c])>>;
      using Number = std::conditional_t<kIsWhole, int, float>;
      int const blended = static_cast<Number>(left[c]) * across.weight[0] +
                          static_cast<Number>(right[c]) * across.weight[1];
      sums[c] += (blended >> 4) * down.weight[i] >> 16;
    }
  }
  for (int c = 0; c < kChannels; ++c) bytes[c] = sums[c] >> 2;
}

}  // namespace trtsurgeon::kernels
