// Bilinear samples of a map that is surrounded by zeros.
#pragma once

#include "kernels/common.cuh"

namespace trtsurgeon::kernels {

class BilinearSample {
 public:
  // At a position in pixels, whose centres are whole numbers. A NaN is off the map.
  __device__ BilinearSample(float y, float x, Size size) {
    bool const near = y > -1 && y < size.height && x > -1 && x < size.width;
    float const top = near ? floorf(y) : 0, left = near ? floorf(x) : 0;
    float const down = near ? y - top : 0, right = near ? x - left : 0;
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      int const row = static_cast<int>(top) + corner / 2;
      int const column = static_cast<int>(left) + corner % 2;
      onMap_[corner] = near && row >= 0 && row < size.height && column >= 0 && column < size.width;
      pixels_[corner] = int64_t{row} * size.width + column;
      weights_[corner] = (corner / 2 ? down : 1 - down) * (corner % 2 ? right : 1 - right);
    }
  }

  // Adds `factor` times the sample to `sums`. The map's pixels are `step` packs apart.
  template <class P>
  __device__ void addTo(Pack<float, P::kLanes>& sums, float factor, P const* map,
                        int64_t step) const {
    P values[4];
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      values[corner] = onMap_[corner] ? readOnly(map + pixels_[corner] * step) : P::filled(0);
    }
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      float const weight = weights_[corner] * factor;
#pragma unroll
      for (int lane = 0; lane < P::kLanes; ++lane) {
        float const value = static_cast<float>(values[corner].lane[lane]);
        sums.lane[lane] = fmaf(weight, value, sums.lane[lane]);
      }
    }
  }

 private:
  int64_t pixels_[4];
  float weights_[4];
  bool onMap_[4];
};

template <class P>
__device__ P rounded(Pack<float, P::kLanes> const& sums) {
  P pack;
#pragma unroll
  for (int lane = 0; lane < P::kLanes; ++lane) pack.lane[lane] = sums.lane[lane];
  return pack;
}

}  // namespace trtsurgeon::kernels
