// From a video's Y, U and V to the nearest bytes of red, green and blue. The GPU and the CPU both
// use this, so that a detector sees the same pixels whichever of them decodes.
#pragma once

#include <cuda_runtime_api.h>

#include <cmath>

namespace trtsurgeon::frames {

struct Pixel {
  int channels[3];

  __host__ __device__ int operator[](int channel) const { return channels[channel]; }
};

class YuvMatrix {
 public:
  // The weights are those of red and blue in luma.
  YuvMatrix(double red, double blue, bool fullRange) : black_(fullRange ? 0 : 16) {
    auto const fixed = [](double factor) { return static_cast<int>(std::lround(factor * kOne)); };
    double const green = 1 - red - blue, chromaGain = fullRange ? 1 : 255. / 224;
    double const vToRed = 2 * (1 - red) * chromaGain, uToBlue = 2 * (1 - blue) * chromaGain;
    lumaGain_ = fixed(fullRange ? 1 : 255. / 219);
    vToRed_ = fixed(vToRed), vToGreen_ = fixed(vToRed * red / green);
    uToBlue_ = fixed(uToBlue), uToGreen_ = fixed(uToBlue * blue / green);
  }

  __host__ __device__ Pixel toRgb(int luma, int u, int v) const {
    int const y = (luma - black_) * lumaGain_ + kOne / 2;
    u -= 128, v -= 128;
    return {
        {byte(y + vToRed_ * v), byte(y - uToGreen_ * u - vToGreen_ * v), byte(y + uToBlue_ * u)}};
  }

 private:
  static constexpr int kBits = 20, kOne = 1 << kBits;

  __host__ __device__ static int byte(int fixed) {
    int const whole = fixed < 0 ? 0 : fixed >> kBits;
    return whole < 255 ? whole : 255;
  }

  int black_, lumaGain_, vToRed_, uToGreen_, vToGreen_, uToBlue_;
};

}  // namespace trtsurgeon::frames
