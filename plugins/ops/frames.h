// Frames [B, H, W, 3] as the letterbox takes them, on its own or as a chain's step.
#pragma once

#include <algorithm>

#include "kernels/letterbox.h"
#include "ops/require.h"
#include "ops/tensor.h"

namespace trtsurgeon {

// TensorRT gives a plugin no uint8. Bytes come as INT8, or four pixels at a time as INT32.
// An input takes either these or floats. Offered both, a weakly typed builder may convert one to
// the other, as if the bytes were signed and quantized.
inline bool holdsBytes(Tensor const& tensor) {
  return tensor.is(DataType::Int8) || tensor.is(DataType::Int32);
}

inline void requireFrames(Tensor const& frames) {
  requireShape(frames, "the frames", {-1, -1, -1, 3});
  require(frames.dims[1] != 0 && frames.dims[2] != 0, "a frame has no pixels");
}

inline kernels::Letterbox letterboxOf(Tensor const& frames, kernels::Preparation const& preparation,
                                      kernels::Precision image, kernels::Pixels const& pixels) {
  using kernels::FrameType;
  int64_t const width = frames.dims[2] * (frames.type == DataType::Int32 ? 4 : 1);
  require(std::max(frames.dims[1], width) <= 1 << 24, "a frame has a side over 2^24");
  FrameType const type = frames.type == DataType::Float  ? FrameType::Single
                         : frames.type == DataType::Half ? FrameType::Half
                                                         : FrameType::Bytes;
  return {preparation, type, image, frames.dim(0), {frames.dim(1), static_cast<int>(width)},
          pixels};
}

}  // namespace trtsurgeon
