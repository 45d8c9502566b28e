// What the NMSs of whole detectors share. The whole GPU sifts the scores into one list of keys per
// image. A block per image then suppresses within it, and writes each survivor's row.
#pragma once

#include "kernels/detection_nms.h"
#include "kernels/early_launch.cuh"
#include "kernels/suppress_in_block.cuh"

namespace trtsurgeon::kernels {

constexpr int kLongestList = 1 << 18;  // an image with more candidates is read in place instead

// Behind a sift that fills the GPU, the blocks that suppress would crowd onto the first free SMs.
__device__ inline void admitSuppression() {
  if (gridDim.x <= kBlocksToFillAGpu) admitNextKernel();
}

// Reserves room in the image's list for every thread of the block, with one global atomic.
__device__ inline int64_t reserve(CandidateLists lists, int image, int wanted) {
  __shared__ int blockTotal, blockStart;
  if (threadIdx.x == 0) blockTotal = 0;
  awaitPreviousKernel();
  if (!__syncthreads_or(wanted)) return 0;
  int const offset = wanted ? atomicAdd(&blockTotal, wanted) : 0;
  __syncthreads();
  if (threadIdx.x == 0) blockStart = atomicAdd(&lists.counts[image], blockTotal);
  __syncthreads();
  return blockStart + offset;
}

inline CandidateLists carveLists(int images, int anchors, int channels, bool bestClass,
                                 Arena& arena) {
  int const capacity = bestClass ? anchors : std::min(anchors * channels, kLongestList);
  return {arena.take<Key>(int64_t{images} * capacity), arena.take<int>(images), capacity};
}

// The rows of this block's image, as the Kept of suppress_in_block.cuh. A candidate's index is
// anchor * channels + firstScore + class, and `readBox(index, values)` gives its box as written.
template <int kBoxValues, class ReadBox>
struct DetectionRows {
  DetectionRules const& rules;
  int channels;
  Detections outputs;
  Precision boxPrecision, scorePrecision;
  ReadBox readBox;

  __device__ int64_t rowOf(int place) const {
    return int64_t{blockIdx.x} * rules.maxOutput + place;
  }

  __device__ void put(int place, Key key) const {
    int const index = indexOf(key);
    float box[kBoxValues];
    readBox(index, box);
    float const score = rules.sigmoid ? sigmoid(scoreOf(key)) : scoreOf(key);
    write(rowOf(place), box, score, index % channels - rules.firstScore, index / channels);
  }

  __device__ int indexAt(int place) const {
    int64_t const row = rowOf(place);
    return outputs.anchors[row] * channels + rules.firstScore + outputs.classes[row];
  }

  // The whole block calls this.
  __device__ void finish(int count) const {
    if (threadIdx.x == 0) outputs.counts[blockIdx.x] = count;
    for (int place = count + threadIdx.x; place < rules.maxOutput; place += kSuppressThreads) {
      write(rowOf(place), {}, 0, 0, 0);
    }
  }

  __device__ void write(int64_t row, float const (&box)[kBoxValues], float score, int label,
                        int anchor) const {
    for (int i = 0; i < kBoxValues; ++i) {
      store(outputs.boxes, boxPrecision, kBoxValues * row + i, box[i]);
    }
    store(outputs.scores, scorePrecision, row, score);
    outputs.classes[row] = label;
    outputs.anchors[row] = anchor;
  }
};

// One image's upright boxes, as a List of suppress_in_block.cuh. An Image has rules(), channels(),
// corners(index), and scores() with keyAt(i) for reading them in place.
template <class Image>
struct UprightList {
  Image image;
  Key const* keys;  // null where the list overflowed
  int count;

  __device__ UprightList(Image image, CandidateLists lists)
      : image(image),
        keys(lists.keys + int64_t{blockIdx.x} * lists.capacity),
        count(lists.counts[blockIdx.x]) {
    if (count > lists.capacity) keys = nullptr, count = image.scores();
  }

  __device__ int size() const { return count; }
  __device__ int limit() const { return image.rules().maxOutput; }
  __device__ float iouThreshold() const { return image.rules().iouThreshold; }
  __device__ Key key(int at) const { return keys ? keys[at] : image.keyAt(at); }

  __device__ Box box(int index) const {
    DetectionRules const& rules = image.rules();
    float4 const box = sortCorners(image.corners(index));
    return {{box.x, box.y, box.z + rules.pixelOffset, box.w + rules.pixelOffset},
            rules.classAgnostic ? 0 : index % image.channels()};
  }
};

template <class Image>
__device__ void detectUpright(Image image, CandidateLists lists, Detections outputs,
                              Precision boxPrecision, Precision scorePrecision) {
  auto const readBox = [&](int index, float (&values)[4]) {
    float4 const box = image.corners(index);
    values[0] = box.x, values[1] = box.y, values[2] = box.z, values[3] = box.w;
  };
  DetectionRows<4, decltype(readBox)> const rows{image.rules(), image.channels(), outputs,
                                                 boxPrecision,  scorePrecision,   readBox};
  awaitPreviousKernel();
  rows.finish(suppressInBlock(UprightList<Image>(image, lists), rows));
}

}  // namespace trtsurgeon::kernels
