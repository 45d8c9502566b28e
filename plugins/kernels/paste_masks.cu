#include "kernels/common.cuh"
#include "kernels/paste_masks.h"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 256;

struct Blend {
  int low, high;
  float fraction;
};

// Where a pixel of the box lies in the mask, as ONNX's half-pixel linear Resize has it.
__device__ Blend blendAt(int at, int first, int last, int size) {
  float const scale = static_cast<float>(int64_t{last} - first + 1) / size;
  float const source = (static_cast<float>(int64_t{at} - first) + 0.5f) / scale - 0.5f;
  float const within = fminf(fmaxf(source, 0), size - 1);
  int const low = static_cast<int>(within);
  return {low, min(low + 1, size - 1), within - low};
}

template <class T, int kLanes>
__global__ void pasteKernel(PasteMasks const problem, Pack<T, kLanes>* output, uint64_t threads) {
  uint64_t row = globalThread();
  if (row >= threads) return;
  int const firstX = takeCoordinate(row, problem.image.width / kLanes) * kLanes;
  int const y = takeCoordinate(row, problem.image.height);
  int const* const box = problem.boxes + 4 * row;
  auto pixels = Pack<T, kLanes>::filled(0);
  if (y >= box[1] && y <= box[3]) {
    int const height = problem.mask.height, width = problem.mask.width;
    Blend const v = blendAt(y, box[1], box[3], height);
    T const* const mask = static_cast<T const*>(problem.masks.data) + row * height * width;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      int const x = firstX + lane;
      if (x < box[0] || x > box[2]) continue;
      Blend const u = blendAt(x, box[0], box[2], width);
      auto const along = [&](int maskRow) {
        T const* const line = mask + int64_t{maskRow} * width;
        return (1 - u.fraction) * static_cast<float>(line[u.low]) +
               u.fraction * static_cast<float>(line[u.high]);
      };
      pixels.lane[lane] = (1 - v.fraction) * along(v.low) + v.fraction * along(v.high);
    }
  }
  output[globalThread()] = pixels;
}

template <class T, int kLanes>
void launchPacks(PasteMasks const& problem, void* output, cudaStream_t stream) {
  int64_t const threads =
      int64_t{problem.count} * problem.image.height * problem.image.width / kLanes;
  if (threads == 0) return;
  pasteKernel<<<blocksFor(threads, kThreads), kThreads, 0, stream>>>(
      problem, static_cast<Pack<T, kLanes>*>(output), threads);
}

}  // namespace

cudaError_t pasteMasks(PasteMasks const& problem, void* output, cudaStream_t stream) {
  return launchTyped(problem.masks.precision, [&](auto element) {
    using T = decltype(element);
    constexpr int kLanes = WidePack<T>::kLanes;
    if (problem.image.width % kLanes == 0 && reinterpret_cast<uintptr_t>(output) % 16 == 0) {
      launchPacks<T, kLanes>(problem, output, stream);
    } else {
      launchPacks<T, 1>(problem, output, stream);
    }
  });
}

}  // namespace trtsurgeon::kernels
