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

// A box that others may suppress, with a quick test that rules out most of them.
//
// The IoU is at most the share of this box's width that the other covers, and so for the height. A
// suppressor must thus reach more than `threshold` of the way in from each side.
struct Suspect {
  Box box;
  float threshold;
  float4 marks;  // what a suppressor must reach past, coming from x, y, z and w

  __device__ Suspect(Box box, float threshold) : box(box), threshold(threshold) {
    float4 const own = box.corners;
    float const width = own.z - own.x, height = own.w - own.y;
    // The slack covers exceedsIou's rounding, as long as its areas are not subnormal.
    float const share =
        threshold > 0 && threshold * width * height > 1e-30f ? 0.99f * threshold : 0;
    marks = {__fmaf_rd(share, width, own.x), __fmaf_rd(share, height, own.y),
             __fmaf_ru(-share, width, own.z), __fmaf_ru(-share, height, own.w)};
    if (share == 0) marks = own;
  }

  __device__ bool mayFallTo(float4 other) const {
    return marks.x < other.z && other.x < marks.z && marks.y < other.w && other.y < marks.w;
  }
};

// Pairs of candidates are tested in square tiles, numbered row by row up to the diagonal.
__host__ __device__ constexpr int tilesBefore(int row) { return row * (row + 1) / 2; }
__device__ inline int rowOfTile(int tile) {
  return (static_cast<int>(sqrtf(8 * tile + 1)) - 1) / 2;
}

// Boxes in shared memory, which a thread tests its own box against 32 at a time.
template <int kSize>
struct BoxTile {
  static constexpr int kBuckets = 64;  // of groups
  static constexpr int kFewPeers = 4;
  using Suspect = kernels::Suspect;

  float4 corners[kSize];
  int groups[kSize];
  unsigned members[kSize / kWarpSize][kBuckets];  // a bit for each box of a word

  // Whole warps call this, each for one word.
  __device__ void put(int at, Box box) {
    corners[at] = box.corners;
    groups[at] = box.group;
    unsigned* const ofWord = members[at / kWarpSize];
    for (int bucket = at % kWarpSize; bucket < kBuckets; bucket += kWarpSize) ofWord[bucket] = 0;
    __syncwarp();
    unsigned const bucket = static_cast<unsigned>(box.group) % kBuckets;
    unsigned const alike = __match_any_sync(kWholeWarp, bucket);
    if (__ffs(alike) - 1 == at % kWarpSize) ofWord[bucket] = alike;
  }

  __device__ Box get(int at) const { return {corners[at], groups[at]}; }

  // Bit i is set if box 32 * word + i lies before `end` and would suppress the suspect.
  __device__ unsigned suppressors(Suspect const& suspect, int word, int end) const {
    int const first = word * kWarpSize;
    if (first >= end) return 0;
    unsigned near = members[word][static_cast<unsigned>(suspect.box.group) % kBuckets];
    if (end - first < kWarpSize) near &= (1u << (end - first)) - 1;
    // Where many share its group, a pass without branches leaves few pairs to divide for.
    if (__any_sync(__activemask(), __popc(near) > kFewPeers)) {
      unsigned reaching = 0;
#pragma unroll
      for (int i = 0; i < kWarpSize; ++i) {
        if (suspect.mayFallTo(corners[first + i])) reaching |= 1u << i;
      }
      near &= reaching;
    }
    unsigned found = 0;
    for (; near != 0; near &= near - 1) {
      int const i = __ffs(near) - 1;
      if (groups[first + i] == suspect.box.group &&
          exceedsIou(suspect.box.corners, corners[first + i], suspect.threshold)) {
        found |= 1u << i;
      }
    }
    return found;
  }
};

// Whether any of a tile's boxes before `end` would suppress the suspect.
template <class Tile>
__device__ bool suppresses(Tile const& tile, typename Tile::Suspect const& suspect, int end) {
  for (int word = 0; word * kWarpSize < end; ++word) {
    if (tile.suppressors(suspect, word, end) != 0) return true;
  }
  return false;
}

}  // namespace trtsurgeon::kernels
