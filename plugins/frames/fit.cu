// Letterboxes a frame where it lies, as bytes. The engine's own letterbox then only scales them.
#include "frames/frames.h"
#include "kernels/common.cuh"
#include "kernels/resizing.cuh"

namespace trtsurgeon::frames {
namespace {

using namespace kernels;

constexpr int kThreads = 128;

struct Pixel {
  int channels[kChannels];

  __device__ int operator[](int channel) const { return channels[channel]; }
};

struct YuvMatrix {
  float black, lumaGain, vToRed, uToGreen, vToGreen, uToBlue;

  static YuvMatrix of(Frame const& frame) {
    float const red = frame.redWeight, blue = frame.blueWeight, green = 1 - red - blue;
    float const chromaGain = frame.fullRange ? 1 : 255.f / 224;
    float const vToRed = 2 * (1 - red) * chromaGain, uToBlue = 2 * (1 - blue) * chromaGain;
    return {frame.fullRange ? 0.f : 16.f,
            frame.fullRange ? 1 : 255.f / 219,
            vToRed,
            uToBlue * blue / green,
            vToRed * red / green,
            uToBlue};
  }

  __device__ Pixel toRgb(int luma, int u, int v) const {
    auto const byte = [](float value) { return min(max(__float2int_rn(value), 0), 255); };
    float const y = (luma - black) * lumaGain;
    u -= 128, v -= 128;
    return {{byte(y + vToRed * v), byte(y - uToGreen * u - vToGreen * v), byte(y + uToBlue * u)}};
  }
};

// At a row and a column of the upright frame.
__device__ Pixel pixelOf(Frame const& frame, YuvMatrix const& matrix, int row, int column) {
  int y = frame.turns % 2 ? column : row, x = frame.turns % 2 ? row : column;
  if (frame.turns >= 2) y = frame.height - 1 - y;
  if (frame.turns == 1 || frame.turns == 2) x = frame.width - 1 - x;
  uint8_t const* const line = frame.pixels + y * frame.pitch;
  if (!frame.chroma) return {{line[3 * x], line[3 * x + 1], line[3 * x + 2]}};
  uint8_t const* const pair = frame.chroma + y / 2 * frame.pitch + x / 2 * 2;
  return matrix.toRgb(line[x], pair[0], pair[1]);
}

__global__ void __launch_bounds__(kThreads)
    fitKernel(__grid_constant__ Frame const frame, YuvMatrix matrix, Span down, Span across,
              uint8_t* canvas, int width, int fill) {
  int const y = blockIdx.x, x = blockIdx.y * kThreads + threadIdx.x;
  if (x >= width) return;
  int bytes[kChannels] = {fill, fill, fill};
  if (down.covers(y) && across.covers(x)) {
    Taps const rows = tapsAt(down, y, false);
    blend([&](int tap, int column) { return pixelOf(frame, matrix, rows.pixel[tap], column); },
          rows, tapsAt(across, x, true), bytes);
  }
  uint8_t* const pixel = canvas + (int64_t{y} * width + x) * kChannels;
#pragma unroll
  for (int c = 0; c < kChannels; ++c) {
    pixel[frame.reversesChannels ? kChannels - 1 - c : c] = bytes[c];
  }
}

}  // namespace

cudaError_t fit(Frame const& frame, Canvases const& canvases, int image, cudaStream_t stream) {
  auto const [data, batch, height, width, fill] = canvases;
  bool const isTurned = frame.turns % 2;
  fitKernel<<<dim3(height, blocksFor(width, kThreads)), kThreads, 0, stream>>>(
      frame, YuvMatrix::of(frame),
      Span::of(isTurned ? frame.width : frame.height, frame.top, frame.fittedHeight),
      Span::of(isTurned ? frame.height : frame.width, frame.left, frame.fittedWidth),
      data + int64_t{image} * height * width * kChannels, width, fill);
  return cudaGetLastError();
}

}  // namespace trtsurgeon::frames
