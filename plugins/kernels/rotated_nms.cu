// Candidates are listed as for upright boxes, and greedy NMS settles them the same way. In fast NMS
// no box's fate depends on another's, so the whole GPU tests all pairs unsorted, and a block per
// image then sorts only the survivors.
#include "kernels/detections.cuh"
#include "kernels/prob_iou.cuh"
#include "kernels/rotated_nms.h"

namespace trtsurgeon::kernels {
namespace {

constexpr int kBoxValues = 5;
constexpr int kPairThreads = 128;  // a block tests this many candidates
constexpr int kRivals = 64;        // against this many at a time
constexpr int kMostPairBlocks = 2048;

struct Workspace {
  CandidateLists lists;
  unsigned* fallen;  // [images, words]; a bit for each place in the lists
  int words;
  size_t zeroedBytes;  // from the lists' counts on

  Workspace(RotatedNms const& problem, Arena& arena) {
    lists.capacity = problem.anchors * (problem.rules.bestClass ? 1 : problem.scores.channels);
    words = ceilDiv(int64_t{lists.capacity}, kWarpSize);
    lists.counts = arena.take<int>(problem.images);
    fallen = arena.take<unsigned>(int64_t{problem.images} * words * problem.fast);
    zeroedBytes = arena.used();
    lists.keys = arena.take<Key>(int64_t{problem.images} * lists.capacity);
  }
};

// One image's candidates, as a List of suppress_in_block.cuh.
struct Candidates {
  RotatedNms const& problem;
  ProbIouThreshold threshold;
  int64_t image;
  Key const* keys;
  unsigned* fallen;
  int count;

  __device__ Candidates(RotatedNms const& problem, ProbIouThreshold threshold,
                        Workspace const& workspace)
      : problem(problem),
        threshold(threshold),
        image(blockIdx.x),
        keys(workspace.lists.keys + image * workspace.lists.capacity),
        fallen(workspace.fallen + image * workspace.words),
        count(workspace.lists.counts[image]) {}

  __device__ int size() const { return count; }
  __device__ int limit() const { return problem.rules.maxOutput; }
  __device__ ProbIouThreshold iouThreshold() const { return threshold; }
  __device__ Key key(int at) const { return keys[at]; }
  __device__ int anchorOf(int index) const { return index / problem.scores.channels; }
  __device__ int classOf(int index) const { return index % problem.scores.channels; }

  __device__ float read(Head const& head, int anchor, int channel) const {
    return load(head.values, head.offset(problem.anchors, image, anchor, channel));
  }

  __device__ void readBox(int index, float (&values)[kBoxValues]) const {
    int const first = problem.boxPerClass ? kBoxValues * classOf(index) : 0;
    for (int i = 0; i < kBoxValues; ++i)
      values[i] = read(problem.boxes, anchorOf(index), first + i);
  }

  __device__ Gaussian box(int index) const {
    float values[kBoxValues];
    readBox(index, values);
    return gaussianOf(values, problem.rules.classAgnostic ? 0 : classOf(index), threshold);
  }
};

// Marks each candidate that a better one overlaps.
__global__ void __launch_bounds__(kPairThreads)
    pairKernel(__grid_constant__ RotatedNms const problem, ProbIouThreshold threshold,
               Workspace workspace) {
  __shared__ GaussianTile<kRivals> tile;
  __shared__ Key rivalKeys[kRivals];
  takeTurn();
  Candidates const list(problem, threshold, workspace);
  int64_t const count = list.size(), me = threadIdx.x;
  int64_t const rows = ceilDiv(count, kPairThreads), tasks = rows * ceilDiv(count, kRivals);
  for (int64_t task = blockIdx.y; task < tasks; task += gridDim.y) {
    int64_t const at = task % rows * kPairThreads + me, first = task / rows * kRivals;
    int const rivals = min(count - first, int64_t{kRivals});
    // Spare threads repeat the last, so that all loads start together.
    int const mine = min(at, count - 1);
    Key const key = list.key(mine), rivalKey = list.key(min(first + me, count - 1));
    // Other blocks set these bits meanwhile. To miss one only repeats their work.
    unsigned* const marks = list.fallen + mine / kWarpSize;
    bool const open = at < count && !(__ldcg(marks) >> at % kWarpSize & 1);
    if (!__syncthreads_or(open)) continue;

    GaussianTile<kRivals>::Suspect const suspect{list.box(indexOf(key)), threshold};
    if (me < kRivals) tile.put(me, list.box(indexOf(rivalKey))), rivalKeys[me] = rivalKey;
    __syncthreads();
    bool falls = false;
    for (int word = 0; open && !falls && word < kRivals / kWarpSize; ++word) {
      falls = tile.suppressors(suspect, word, rivals, [&](int i) { return rivalKeys[i] < key; });
    }
    unsigned const bits = __ballot_sync(kWholeWarp, falls);
    if (bits != 0 && me % kWarpSize == 0) atomicOr(marks, bits);
  }
}

// Gives those that have not fallen to `kept`, best first, and returns their number.
template <class Kept>
__device__ int rankSurvivors(Candidates const& list, Kept const& kept) {
  __shared__ Ranking<kSuppressThreads, 1> ranking;
  auto const keyAt = [&](int at) {
    Key const key = list.key(at);
    return list.fallen[at / kWarpSize] >> at % kWarpSize & 1 ? kNoKey : key;
  };
  int count = 0;
  for (Batch batch{0, 0}; batch.rest != kNoKey && count < list.limit();) {
    batch = ranking.next(keyAt, list.size(), batch.rest, list.limit() - count);
    int const taken = min(batch.count, list.limit() - count);
    if (threadIdx.x < taken) kept.put(count + threadIdx.x, ranking.keys[threadIdx.x]);
    count += taken;
  }
  return count;
}

template <bool kFast>
__global__ void __launch_bounds__(kSuppressThreads)
    detectKernel(__grid_constant__ RotatedNms const problem, ProbIouThreshold threshold,
                 Workspace workspace, Detections outputs) {
  awaitPreviousKernel();
  Candidates const list(problem, threshold, workspace);
  auto const readBox = [&](int index, float (&values)[kBoxValues]) { list.readBox(index, values); };
  DetectionRows<kBoxValues, decltype(readBox)> const rows{problem.rules,
                                                          problem.scores.channels,
                                                          outputs,
                                                          problem.boxes.values.precision,
                                                          problem.scores.values.precision,
                                                          readBox};
  if constexpr (kFast) {
    rows.finish(rankSurvivors(list, rows));
  } else {
    rows.finish(suppressInBlock<GaussianTile>(list, rows));
  }
}

}  // namespace

size_t rotatedNmsWorkspace(RotatedNms const& problem) {
  Arena arena(nullptr);
  Workspace{problem, arena};
  return arena.used();
}

cudaError_t rotatedNms(RotatedNms const& problem, Detections outputs, void* memory,
                       cudaStream_t stream) {
  if (problem.images == 0) return cudaSuccess;
  Arena arena(memory);
  Workspace const workspace(problem, arena);
  auto const threshold = ProbIouThreshold::of(problem.rules.iouThreshold);
  clearWords(workspace.lists.counts, workspace.zeroedBytes / sizeof(int), stream);
  listCandidates(problem, workspace.lists, stream);
  if (problem.fast) {
    int64_t const most = workspace.lists.capacity;
    int64_t const tasks = ceilDiv(most, kPairThreads) * ceilDiv(most, kRivals);
    dim3 const grid(problem.images,
                    std::clamp<int64_t>(tasks, 1, ceilDiv(kMostPairBlocks, problem.images)));
    launchNext(pairKernel, {grid, kPairThreads}, stream, problem, threshold, workspace);
  }
  auto* const detect = problem.fast ? detectKernel<true> : detectKernel<false>;
  launchNext(detect, {dim3(problem.images), kSuppressThreads}, stream, problem, threshold,
             workspace, outputs);
  return cudaGetLastError();
}

}  // namespace trtsurgeon::kernels
