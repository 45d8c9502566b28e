// The work of `Engine.detect` around an end-to-end engine: frames are fitted into its input, and
// its results go to the host. trtsurgeon/runtime/frame_library.py declares the same structs.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#define TRTSURGEON_EXPORT extern "C" __attribute__((visibility("default")))

namespace trtsurgeon::frames {

// Of a frame on the host, `count` runs of `size` bytes are read, `pitch` apart from `start` on.
struct Upload {
  uint8_t const* source;  // null for a frame that is on the GPU already
  int64_t start, size, pitch, count;
};

struct Frame {
  uint8_t* pixels;        // on the GPU: three bytes for each pixel, or NV12's luma
  uint8_t const* chroma;  // NV12's pairs of U and V, or null
  int64_t pitch;          // bytes from one row to the next, in either plane
  Upload upload;
  int height, width;                         // as it is stored
  int turns;                                 // quarters counter-clockwise, which make it upright
  int reversesChannels;                      // of its three, or of NV12's red, green and blue
  int left, top, fittedWidth, fittedHeight;  // where it goes in the canvas
  float redWeight, blueWeight;               // in NV12's luma
  int fullRange;
};

// The engine's input: [batch, height, width, 3] bytes.
struct Canvases {
  uint8_t* data;
  int batch, height, width, fill;
};

// An output of [batch, rows, words] 32-bit words, and a page-locked one of [frames, rows, words].
struct Table {
  uint32_t const* source;
  uint32_t* target;
  int words;
};

constexpr int kMostTables = 4;
constexpr int kWordBits = 32;

// The rectangle of a mask that holds all its pixels. Columns count words of 32 pixels.
struct Window {
  int left, top, right, bottom;
};

struct Masks {
  void const* source;  // [batch, rows, height, ...] as halves or as words; null without masks
  Window* scratch;     // [batch, rows] on the GPU
  Window* windows;     // page-locked, [frames, rows]
  uint32_t* words;     // page-locked: each frame's windows in turn, with room for whole masks
  int height, width, arePacked;
};

struct Results {
  int const* counts;  // [batch]
  int* targetCounts;  // page-locked, [frames]
  Table tables[kMostTables];
  Masks masks;
  int tableCount, rows;
};

struct Job {
  Frame const* frames;
  int frameCount;
  Canvases canvases;
  Results results;
  cudaGraphExec_t graph;  // the engine, if it has been captured
  int (*enqueue)();       // otherwise this launches it, and gives 0 if it could
  cudaStream_t stream, uploads;
  cudaEvent_t uploaded;
};

// Resizes the frame into canvas `image`, and fills the rest of that.
cudaError_t fit(Frame const& frame, Canvases const& canvases, int image, cudaStream_t stream);

// Copies the detections of the batch's first `images` to the places of the frames from `first` on.
cudaError_t gather(Results const& results, int images, int first, cudaStream_t stream);

}  // namespace trtsurgeon::frames
