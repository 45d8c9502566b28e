// Which boxes suppress which, rounded as onnxruntime rounds it.
#pragma once

#include "kernels/common.cuh"

namespace trtsurgeon::kernels {

struct Box {
  float4 corners;  // the low corner in x and y, the high one in z and w
  int group;       // only boxes of one group suppress each other
};

__device__ inline float4 sortCorners(float4 box) {
  // Unlike fminf and fmaxf, these comparisons keep a NaN, and its box then overlaps nothing.
  if (box.x >= box.z) box = {box.z, box.y, box.x, box.w};
  if (box.y >= box.w) box = {box.x, box.w, box.z, box.y};
  return box;
}

__device__ inline float4 cornersFromCentre(float4 box) {
  return {box.x - box.z / 2, box.y - box.w / 2, box.x + box.z / 2, box.y + box.w / 2};
}

__device__ inline bool exceedsIou(float4 a, float4 b, float threshold) {
  float const width = fminf(a.z, b.z) - fmaxf(a.x, b.x);
  float const height = fminf(a.w, b.w) - fmaxf(a.y, b.y);
  float const shared = width * height;
  float const joined = (a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - shared;
  return width > 0 && shared > 0 && shared / joined > threshold;
}

// Boxes in shared memory, which a thread tests its own box against 32 at a time.
template <int kSize>
struct BoxTile {
  float4 corners[kSize];
  int groups[kSize];

  __device__ void put(int at, Box box) {
    corners[at] = box.corners;
    groups[at] = box.group;
  }

  // Bit i is set if box 32 * word + i lies before `end` and would suppress `box`.
  __device__ unsigned suppressors(Box box, int word, int end, float threshold) const {
    int const first = word * kWarpSize;
    float4 const own = box.corners;
    // Few pairs touch at all, so a pass without branches leaves few to divide for.
    unsigned touching = 0;
#pragma unroll
    for (int i = 0; i < kWarpSize; ++i) {
      float4 const other = corners[first + i];
      if (own.x < other.z && other.x < own.z && own.y < other.w && other.y < own.w) {
        touching |= 1u << i;
      }
    }
    if (end - first < kWarpSize) touching &= (1u << max(end - first, 0)) - 1;
    unsigned found = 0;
    for (; touching != 0; touching &= touching - 1) {
      int const i = __ffs(touching) - 1;
      if (groups[first + i] == box.group && exceedsIou(own, corners[first + i], threshold)) {
        found |= 1u << i;
      }
    }
    return found;
  }

  __device__ bool suppresses(Box box, int end, float threshold) const {
    for (int word = 0; word * kWarpSize < end; ++word) {
      if (suppressors(box, word, end, threshold) != 0) return true;
    }
    return false;
  }
};

}  // namespace trtsurgeon::kernels
