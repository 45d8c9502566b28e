// Reads a YOLO's maps where its convolutions left them. Four threads share an anchor's classes, and
// only if one of those passes do they decode its box, a side each.
#include "kernels/detections.cuh"
#include "kernels/pyramid_nms.h"

namespace trtsurgeon::kernels {
namespace {

constexpr int kSiftThreads = 256;
constexpr int kSides = 4;
constexpr int kPacksInFlight = 4;

struct Workspace {
  CandidateLists lists;
  float4* boxes;  // [images, anchors]; written for the anchors that pass

  Workspace(PyramidNms const& problem, Arena& arena)
      : lists(carveLists(problem.logits.batch, problem.anchors, problem.logits.channels,
                         problem.rules.bestClass, arena)),
        boxes(arena.take<float4>(int64_t{problem.logits.batch} * problem.anchors)) {}
};

// One pixel's channels. P is a single value for planar maps.
template <class P>
struct Channels {
  P const* first;
  int step;

  __device__ Channels(void const* map, int channels, int pixels, int64_t image, int pixel) {
    int const packs = ceilDiv(channels, P::kLanes);
    bool const planar = P::kLanes == 1;
    first =
        static_cast<P const*>(map) + image * pixels * packs + int64_t{pixel} * (planar ? 1 : packs);
    step = planar ? pixels : 1;
  }

  __device__ P pack(int index) const { return readOnly(first + int64_t{index} * step); }

  __device__ float at(int channel) const {
    return first[int64_t{channel / P::kLanes} * step].lane[channel % P::kLanes];
  }
};

template <class P>
struct Anchor {
  PyramidNms const& problem;
  HeadLevel const& level;
  int64_t image;
  int index;

  __device__ static Anchor of(PyramidNms const& problem, int64_t image, int index) {
    int level = 0;
    while (level + 1 < problem.levelCount && problem.levels[level + 1].firstAnchor <= index)
      ++level;
    return {problem, problem.levels[level], image, index};
  }

  __device__ int pixel() const { return index - level.firstAnchor; }

  __device__ Channels<P> logits() const {
    return {level.logits, problem.logits.channels, level.pixels, image, pixel()};
  }

  __device__ Key key(int label, float logit) const {
    float const score = sigmoid(logit);
    bool const passes = score > problem.rules.scoreThreshold && label != problem.rules.background;
    return passes ? makeKey(score, index * problem.logits.channels + label) : kNoKey;
  }

  // The expected value of the side's bins, in strides.
  __device__ float distance(int side) const {
    int const bins = problem.bins;
    Channels<P> const sides(level.sides, kSides * bins, level.pixels, image, pixel());
    if (bins == 1) return sides.at(side);
    float largest = -INFINITY, total = 0, weighted = 0;
#pragma unroll 8
    for (int bin = 0; bin < bins; ++bin) largest = fmaxf(largest, sides.at(side * bins + bin));
#pragma unroll 8
    for (int bin = 0; bin < bins; ++bin) {
      float const chance = expf(sides.at(side * bins + bin) - largest);
      total += chance;
      weighted += chance * bin;
    }
    return weighted / total;
  }

  // x1, y1, x2 or y2
  __device__ float coordinate(int side) const {
    float const centre = (side % 2 == 0 ? pixel() % level.width : pixel() / level.width) + 0.5f;
    float const reach = distance(side);
    return (side < 2 ? centre - reach : centre + reach) * level.stride;
  }

  // Visits the key of each candidate among every fourth pack of classes.
  template <class Visit>
  __device__ void sift(int firstPack, float leastLogit, Visit visit) const {
    int const classes = problem.logits.channels;
    Channels<P> const row = logits();
    visitInTwoSteps<kPacksInFlight>(
        firstPack, kSides, ceilDiv(classes, P::kLanes), [&](int pack) { return row.pack(pack); },
        [&](P values, int pack) {
          unsigned lanes = 0;
#pragma unroll
          for (int lane = 0; lane < P::kLanes; ++lane) {
            if (static_cast<float>(values.lane[lane]) >= leastLogit) lanes |= 1u << lane;
          }
          for (; lanes != 0; lanes &= lanes - 1) {
            int const label = pack * P::kLanes + __ffs(lanes) - 1;
            Key const found = label < classes ? key(label, row.at(label)) : kNoKey;
            if (found != kNoKey) visit(found);
          }
        });
  }
};

template <class P>
__global__ void __launch_bounds__(kSiftThreads)
    siftKernel(__grid_constant__ PyramidNms const problem, Workspace workspace, float leastLogit,
               int blocksPerImage) {
  admitSuppression();
  int const image = blockIdx.x / blocksPerImage, side = threadIdx.x % kSides;
  int64_t const index =
      int64_t{blockIdx.x % blocksPerImage} * (kSiftThreads / kSides) + threadIdx.x / kSides;
  auto const anchor = Anchor<P>::of(problem, image, min(index, int64_t{problem.anchors} - 1));
  Key best = kNoKey;
  int count = 0;
  if (index < problem.anchors) {
    anchor.sift(side, leastLogit, [&](Key key) { best = min(best, key), ++count; });
  }
  Key const bestOfAll = lowestInWarp(best, kSides);
  bool const passes = bestOfAll != kNoKey;
  float const coordinate = passes ? anchor.coordinate(side) : 0;
  if (problem.rules.bestClass) count = passes && best == bestOfAll;

  CandidateLists const& lists = workspace.lists;
  int64_t slot = reserve(lists, image, count);
  auto const list = [&](Key key) {
    if (slot < lists.capacity) lists.keys[int64_t{image} * lists.capacity + slot++] = key;
  };
  if (count == 1) list(best);
  if (count > 1) anchor.sift(side, leastLogit, list);
  float4* const box = workspace.boxes + int64_t{image} * problem.anchors + index;
  if (passes) reinterpret_cast<float*>(box)[side] = coordinate;
}

template <class P>
struct Image {
  PyramidNms const& problem;
  float4 const* boxes;

  __device__ DetectionRules const& rules() const { return problem.rules; }
  __device__ int channels() const { return problem.logits.channels; }
  __device__ int scores() const { return problem.anchors * channels(); }
  __device__ float4 corners(int index) const { return boxes[index / channels()]; }

  __device__ Key keyAt(int index) const {
    auto const anchor = Anchor<P>::of(problem, blockIdx.x, index / channels());
    return anchor.key(index % channels(), anchor.logits().at(index % channels()));
  }
};

template <class P>
__global__ void __launch_bounds__(kSuppressThreads)
    detectKernel(__grid_constant__ PyramidNms const problem, Workspace workspace,
                 Detections outputs) {
  Image<P> const image{problem, workspace.boxes + int64_t{blockIdx.x} * problem.anchors};
  detectUpright(image, workspace.lists, outputs, Precision::Single, Precision::Single);
}

template <class P>
void launch(PyramidNms const& problem, Workspace const& workspace, Detections outputs,
            cudaStream_t stream) {
  unsigned const images = problem.logits.batch;
  clearWords(workspace.lists.counts, images, stream);
  if (int const blocks = blocksFor(int64_t{problem.anchors} * kSides, kSiftThreads)) {
    launchNext(siftKernel<P>, {blocks * images, kSiftThreads}, stream, problem, workspace,
               leastLogitOf(problem.rules.scoreThreshold), blocks);
  }
  launchNext(detectKernel<P>, {images, kSuppressThreads}, stream, problem, workspace, outputs);
}

}  // namespace

size_t pyramidNmsWorkspace(PyramidNms const& problem) {
  Arena arena(nullptr);
  Workspace{problem, arena};
  return arena.used();
}

cudaError_t pyramidNms(PyramidNms const& problem, Detections outputs, void* memory,
                       cudaStream_t stream) {
  if (problem.logits.batch == 0) return cudaSuccess;
  Arena arena(memory);
  Workspace const workspace(problem, arena);
  return launchTyped(problem.logits.precision, [&](auto element) {
    using T = decltype(element);
    bool const planar = problem.logits.layout == Layout::Planar;
    (planar ? launch<Pack<T, 1>> : launch<WidePack<T>>)(problem, workspace, outputs, stream);
  });
}

}  // namespace trtsurgeon::kernels
