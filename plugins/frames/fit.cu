// Letterboxes a frame where it lies, as bytes. The engine's own letterbox then only scales them.
#include "frames/frames.h"
#include "frames/yuv.h"
#include "kernels/common.cuh"
#include "kernels/resizing.cuh"

namespace trtsurgeon::frames {
namespace {

using namespace kernels;

constexpr int kThreads = 128;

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
      frame, YuvMatrix(frame.redWeight, frame.blueWeight, frame.fullRange),
      Span::of(isTurned ? frame.width : frame.height, frame.top, frame.fittedHeight),
      Span::of(isTurned ? frame.height : frame.width, frame.left, frame.fittedWidth),
      data + int64_t{image} * height * width * kChannels, width, fill);
  return cudaGetLastError();
}

}  // namespace trtsurgeon::frames
