// The colours of a frame that the CPU has decoded. FFmpeg's own fast conversion is a level too dark
// and up to three off, which moves a detector's scores far more than FP16 does.
#include <cstdint>

#include "frames/frames.h"
#include "frames/yuv.h"

namespace trtsurgeon::frames {

struct Planes {
  uint8_t const *y, *u, *v;  // U and V have one sample for 2x2 pixels
  int64_t lumaPitch, chromaPitch;
  int height, width;
  float redWeight, blueWeight;
  int fullRange;
};

#if defined(__x86_64__)
#define WIDE_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define WIDE_VECTORS
#endif

WIDE_VECTORS static void convertLine(YuvMatrix const matrix, uint8_t const* y, uint8_t const* u,
                                     uint8_t const* v, int64_t width, uint8_t* __restrict rgb) {
  auto const convert = [&](int64_t x, int64_t pair) {
    Pixel const pixel = matrix.toRgb(y[x], u[pair], v[pair]);
    for (int c = 0; c < 3; ++c) rgb[3 * x + c] = pixel[c];
  };
  for (int64_t pair = 0; pair < width / 2; ++pair)
    convert(2 * pair, pair), convert(2 * pair + 1, pair);
  if (width % 2) convert(width - 1, width / 2);
}

TRTSURGEON_EXPORT void trtsurgeonToRgb(Planes const* planes, uint8_t* rgb) {
  YuvMatrix const matrix(planes->redWeight, planes->blueWeight, planes->fullRange);
  for (int64_t row = 0; row < planes->height; ++row) {
    int64_t const chroma = row / 2 * planes->chromaPitch;
    convertLine(matrix, planes->y + row * planes->lumaPitch, planes->u + chroma, planes->v + chroma,
                planes->width, rgb + row * planes->width * 3);
  }
}

}  // namespace trtsurgeon::frames
