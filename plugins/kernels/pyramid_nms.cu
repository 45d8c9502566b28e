// Reads a head's maps where its convolutions left them. Four threads share an anchor's classes, and
// only if one of those passes do they decode its box, a side each.
#include "kernels/detections.cuh"
#include "kernels/head_anchor.cuh"

namespace trtsurgeon::kernels {
namespace {

constexpr int kSiftThreads = 256;
constexpr int kSides = 4;
constexpr int kPacksInFlight = 4;

struct Workspace {
  CandidateLists lists;
  float4* boxes;  // [images, anchors]; written for the anchors that pass

  Workspace(PyramidNms const& problem, Arena& arena)
      : lists(carveLists(problem.scores.batch, problem.anchors, problem.scores.channels,
                         problem.rules.bestClass, arena)),
        boxes(arena.take<float4>(int64_t{problem.scores.batch} * problem.anchors)) {}
};

// What no candidate is below, with a margin far wider than the errors.
struct Least {
  float stored, objectness;

  explicit Least(PyramidNms const& problem) {
    float const threshold = problem.rules.scoreThreshold;
    float const product = problem.coding.root && threshold > 0 ? threshold * threshold : threshold;
    stored = problem.coding.sigmoid ? leastLogitOf(product) : product;
    objectness = std::min(product, 1.f) * 0.999f;
  }
};

// Visits the key of each candidate among every fourth pack of classes.
template <class P, class Visit>
__device__ void sift(Anchor<P> const& anchor, int firstPack, Least least, Visit visit) {
  float const objectness = anchor.objectness();
  if (objectness < least.objectness) return;
  unsigned const classes = anchor.problem.scores.channels;
  Channels<P> const row = anchor.read(anchor.level.scores);
  visitInTwoSteps<kPacksInFlight>(
      row.first / P::kLanes + firstPack, kSides, ceilDiv(row.first + classes, P::kLanes),
      [&](int pack) { return row.pack(pack); },
      [&](P values, int pack) {
        unsigned lanes = 0;
#pragma unroll
        for (int lane = 0; lane < P::kLanes; ++lane) {
          if (static_cast<float>(values.lane[lane]) >= least.stored) lanes |= 1u << lane;
        }
        for (; lanes != 0; lanes &= lanes - 1) {
          unsigned const label = pack * P::kLanes + __ffs(lanes) - 1 - row.first;
          if (label >= classes) continue;  // before the plane too
          if (Key const key = anchor.key(label, row.at(label), objectness); key != kNoKey) {
            visit(key);
          }
        }
      });
}

template <class P>
__global__ void __launch_bounds__(kSiftThreads)
    siftKernel(__grid_constant__ PyramidNms const problem, Workspace workspace, Least least,
               int blocksPerImage) {
  admitSuppression();
  int const image = blockIdx.x / blocksPerImage, side = threadIdx.x % kSides;
  int64_t const index =
      int64_t{blockIdx.x % blocksPerImage} * (kSiftThreads / kSides) + threadIdx.x / kSides;
  auto const anchor = Anchor<P>::of(problem, image, min(index, int64_t{problem.anchors} - 1));
  Key best = kNoKey;
  int count = 0;
  if (index < problem.anchors) {
    sift(anchor, side, least, [&](Key key) { best = min(best, key), ++count; });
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
  if (count > 1) sift(anchor, side, least, list);
  float4* const box = workspace.boxes + int64_t{image} * problem.anchors + index;
  if (passes) reinterpret_cast<float*>(box)[side] = coordinate;
}

template <class P>
struct Image {
  PyramidNms const& problem;
  float4 const* boxes;

  __device__ DetectionRules const& rules() const { return problem.rules; }
  __device__ int channels() const { return problem.scores.channels; }
  __device__ int scores() const { return problem.anchors * channels(); }
  __device__ float4 corners(int index) const { return boxes[index / channels()]; }

  __device__ Key keyAt(int index) const {
    auto const anchor = Anchor<P>::of(problem, blockIdx.x, index / channels());
    int const label = index % channels();
    return anchor.key(label, anchor.read(anchor.level.scores).at(label), anchor.objectness());
  }
};

// Takes this block's boxes to the frame's pixels, and adds their keypoints.
template <class P>
__device__ void finishInFrame(PyramidNms const& problem, Detections outputs) {
  auto const inFrame = [&](float value, int axis) {
    float const* const placement = problem.placement + axis;  // corner, gain, the frame's size
    value = (value - placement[0]) / placement[2];
    return problem.rules.clips ? within(value, placement[4]) : value;
  };
  __syncthreads();
  int const count = outputs.counts[blockIdx.x];
  int64_t const firstRow = int64_t{blockIdx.x} * problem.rules.maxOutput;
  float* const boxes = static_cast<float*>(outputs.boxes) + kSides * firstRow;
  for (int i = threadIdx.x; i < kSides * count; i += kSuppressThreads) {
    boxes[i] = inFrame(boxes[i], i % 2);
  }
  int const width = problem.coding.keypointWidth, values = problem.coding.keypoints * width;
  for (int i = threadIdx.x; i < problem.rules.maxOutput * values; i += kSuppressThreads) {
    int const place = i / values, part = i % width;
    float value = 0;
    if (place < count) {
      auto const anchor = Anchor<P>::of(problem, blockIdx.x, outputs.anchors[firstRow + place]);
      value = anchor.keypoint(i % values / width, part);
      if (part < 2) value = inFrame(value, part);
    }
    problem.keypoints[firstRow * values + i] = value;
  }
}

template <class P>
__global__ void __launch_bounds__(kSuppressThreads)
    detectKernel(__grid_constant__ PyramidNms const problem, Workspace workspace,
                 Detections outputs) {
  Image<P> const image{problem, workspace.boxes + int64_t{blockIdx.x} * problem.anchors};
  detectUpright(image, workspace.lists, outputs, Precision::Single, Precision::Single);
  if (problem.placement) finishInFrame<P>(problem, outputs);
}

template <class P>
void launch(PyramidNms const& problem, Workspace const& workspace, Detections outputs,
            cudaStream_t stream) {
  unsigned const images = problem.scores.batch;
  clearWords(workspace.lists.counts, images, stream);
  if (int const blocks = blocksFor(int64_t{problem.anchors} * kSides, kSiftThreads)) {
    launchNext(siftKernel<P>, {blocks * images, kSiftThreads}, stream, problem, workspace,
               Least(problem), blocks);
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
  if (problem.scores.batch == 0) return cudaSuccess;
  Arena arena(memory);
  Workspace const workspace(problem, arena);
  return launchTyped(problem.scores.precision, [&](auto element) {
    using T = decltype(element);
    bool const planar = problem.scores.layout == Layout::Planar;
    (planar ? launch<Pack<T, 1>> : launch<WidePack<T>>)(problem, workspace, outputs, stream);
  });
}

}  // namespace trtsurgeon::kernels
