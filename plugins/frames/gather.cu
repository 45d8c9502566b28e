// Writes detections straight to page-locked memory: no padding, and masks as bits in windows.
#include <climits>

#include "frames/frames.h"
#include "kernels/common.cuh"

namespace trtsurgeon::frames {
namespace {

using namespace kernels;

constexpr int kThreads = 256;
constexpr int kMaskThreads = 1024;

// A block for each table of each image.
__global__ void __launch_bounds__(kThreads)
    copyRows(__grid_constant__ Results const results, int first) {
  int const image = blockIdx.x, count = results.counts[image];
  Table const& table = results.tables[blockIdx.y];
  int64_t const size = int64_t{results.rows} * table.words;
  if (blockIdx.y == 0 && threadIdx.x == 0) results.targetCounts[first + image] = count;
  for (int64_t i = threadIdx.x; i < int64_t{count} * table.words; i += kThreads) {
    table.target[(first + image) * size + i] = table.source[image * size + i];
  }
}

// Pixel x of a line is bit x % 32 of word x / 32.
__device__ uint32_t wordOf(Masks const& masks, int64_t mask, int y, int word) {
  int64_t const line = mask * masks.height + y;
  if (masks.arePacked) {
    return static_cast<uint32_t const*>(
        masks.source)[line * ceilDiv(masks.width, kWordBits) + word];
  }
  using Eight = WidePack<uint16_t>;
  auto const* const halves =
      static_cast<uint16_t const*>(masks.source) + line * masks.width + word * kWordBits;
  int const length = min(masks.width - word * kWordBits, kWordBits);
  uint32_t bits = 0;
  if (length < kWordBits || masks.width % Eight::kLanes) {
    for (int x = 0; x < length; ++x) bits |= uint32_t{halves[x] != 0} << x;
    return bits;
  }
#pragma unroll
  for (int x = 0; x < kWordBits; x += Eight::kLanes) {
    Eight const eight = readWhole(reinterpret_cast<Eight const*>(halves + x));
#pragma unroll
    for (int i = 0; i < Eight::kLanes; ++i) bits |= uint32_t{eight.lane[i] != 0} << (x + i);
  }
  return bits;
}

// A block for each mask. The window is that of its pixels, so nothing is assumed of its box.
__global__ void __launch_bounds__(kMaskThreads)
    findWindows(__grid_constant__ Results const results) {
  int const row = blockIdx.x, image = blockIdx.y;
  if (row >= results.counts[image]) return;
  Masks const& masks = results.masks;
  int64_t const mask = int64_t{image} * results.rows + row;
  int const words = ceilDiv(masks.width, kWordBits);
  __shared__ Window all;
  Window own{INT_MAX, INT_MAX, 0, 0};
  if (threadIdx.x == 0) all = own;
  __syncthreads();
  for (int i = threadIdx.x; i < masks.height * words; i += kMaskThreads) {
    int const y = i / words, word = i % words;
    if (wordOf(masks, mask, y, word) == 0) continue;
    own = {min(own.left, word), min(own.top, y), max(own.right, word + 1), y + 1};
  }
  if (own.right) {
    atomicMin(&all.left, own.left), atomicMin(&all.top, own.top);
    atomicMax(&all.right, own.right), atomicMax(&all.bottom, own.bottom);
  }
  __syncthreads();
  if (threadIdx.x == 0) masks.scratch[mask] = all.right ? all : Window{};
}

__device__ int wordsIn(Window const& window) {
  return (window.right - window.left) * (window.bottom - window.top);
}

// A block for each mask, whose window goes behind those of the rows before it.
__global__ void __launch_bounds__(kMaskThreads)
    copyWindows(__grid_constant__ Results const results, int first) {
  int const row = blockIdx.x, image = blockIdx.y;
  if (row >= results.counts[image]) return;
  Masks const& masks = results.masks;
  int64_t const firstMask = int64_t{image} * results.rows;
  __shared__ unsigned long long start;
  if (threadIdx.x == 0) start = 0;
  __syncthreads();
  for (int before = threadIdx.x; before < row; before += kMaskThreads) {
    atomicAdd(&start, wordsIn(masks.scratch[firstMask + before]));
  }
  __syncthreads();
  Window const window = masks.scratch[firstMask + row];
  int64_t const firstTarget = int64_t{first + image} * results.rows;
  if (threadIdx.x == 0) masks.windows[firstTarget + row] = window;
  uint32_t* const target =
      masks.words + firstTarget * masks.height * ceilDiv(masks.width, kWordBits) + start;
  int const wide = window.right - window.left;
  for (int i = threadIdx.x; i < wordsIn(window); i += kMaskThreads) {
    target[i] = wordOf(masks, firstMask + row, window.top + i / wide, window.left + i % wide);
  }
}

}  // namespace

cudaError_t gather(Results const& results, int images, int first, cudaStream_t stream) {
  copyRows<<<dim3(images, results.tableCount), kThreads, 0, stream>>>(results, first);
  if (results.masks.source) {
    dim3 const masks(results.rows, images);
    findWindows<<<masks, kMaskThreads, 0, stream>>>(results);
    copyWindows<<<masks, kMaskThreads, 0, stream>>>(results, first);
  }
  return cudaGetLastError();
}

}  // namespace trtsurgeon::frames
