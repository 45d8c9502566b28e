// Candidates are listed as for upright boxes, and greedy NMS settles them the same way. In fast NMS
// no box's fate depends on another's, so the whole GPU tests all pairs unsorted, and a block per
// image then sorts only the survivors. Polygons cost more to test, so their greedy NMS deals the
// classes out to many blocks, and ends with that sort too.
#include "kernels/detections.cuh"
#include "kernels/polygon_iou.cuh"
#include "kernels/prob_iou.cuh"
#include "kernels/rotated_nms.h"

namespace trtsurgeon::kernels {
namespace {

constexpr int kPairThreads = 128;  // a block tests this many candidates
constexpr int kRivals = 64;        // against this many at a time
constexpr int kMostPairBlocks = 2048;
constexpr int kMostGroups = 32;  // of classes, each with a block of its own

struct Workspace {
  CandidateLists lists;
  unsigned* fallen;  // [images, words]; a bit for each place in the lists
  int words;
  int groups = 1;
  int groupRoom = 0;
  Key* keptByGroup = nullptr;  // [images, groups, groupRoom]
  CandidateLists survivors{};  // of all groups
  size_t zeroedBytes;          // from the lists' counts on

  Workspace(RotatedNms const& problem, Arena& arena) {
    lists.capacity = problem.anchors * (problem.rules.bestClass ? 1 : problem.scores.channels);
    words = ceilDiv(int64_t{lists.capacity}, kWarpSize);
    lists.counts = arena.take<int>(problem.images);
    fallen = arena.take<unsigned>(int64_t{problem.images} * words * problem.fast);
    if (problem.polygons && !problem.fast && !problem.rules.classAgnostic) {
      groups = std::clamp(problem.scores.channels, 1, kMostGroups);
    }
    if (groups > 1) survivors.counts = arena.take<int>(problem.images);
    zeroedBytes = arena.used();
    lists.keys = arena.take<Key>(int64_t{problem.images} * lists.capacity);
    if (groups == 1) return;
    groupRoom = std::min(problem.rules.maxOutput, lists.capacity);
    keptByGroup = arena.take<Key>(int64_t{problem.images} * groups * groupRoom);
    survivors.capacity = std::min<int64_t>(int64_t{groups} * groupRoom, lists.capacity);
    survivors.keys = arena.take<Key>(int64_t{problem.images} * survivors.capacity);
  }
};

// One image's candidates, as a List of suppress_in_block.cuh.
template <class Measure>
struct Candidates {
  RotatedNms const& problem;
  Measure measure;
  int64_t image;
  Key const* keys;
  int count;

  __device__ Candidates(RotatedNms const& problem, Measure measure, CandidateLists lists)
      : problem(problem),
        measure(measure),
        image(blockIdx.x),
        keys(lists.keys + image * lists.capacity),
        count(lists.counts[image]) {}

  __device__ int size() const { return count; }
  __device__ int limit() const { return problem.rules.maxOutput; }
  __device__ Measure iouThreshold() const { return measure; }
  __device__ Key key(int at) const { return keys[at]; }
  __device__ int anchorOf(int index) const { return index / problem.scores.channels; }
  __device__ int classOf(int index) const { return index % problem.scores.channels; }

  __device__ float read(Head const& head, int anchor, int channel) const {
    return load(head.values, head.offset(problem.anchors, image, anchor, channel));
  }

  __device__ void readBox(int index, float (&values)[kRotatedValues]) const {
    int const first = problem.boxPerClass ? kRotatedValues * classOf(index) : 0;
    for (int i = 0; i < kRotatedValues; ++i)
      values[i] = read(problem.boxes, anchorOf(index), first + i);
  }

  __device__ RotatedBox<typename Measure::Shape> box(int index) const {
    float values[kRotatedValues];
    readBox(index, values);
    return measure.boxOf(values, problem.rules.classAgnostic ? 0 : classOf(index));
  }
};

// Those of this block's group of classes.
template <class Measure>
struct GroupCandidates : Candidates<Measure> {
  __device__ Key key(int at) const {
    Key const key = this->keys[at];
    return this->classOf(indexOf(key)) % gridDim.y == blockIdx.y ? key : kNoKey;
  }
};

// A Kept of suppress_in_block.cuh.
struct KeptKeys {
  Key* keys;

  __device__ void put(int place, Key key) const { keys[place] = key; }
  __device__ int indexAt(int place) const { return indexOf(keys[place]); }
};

// Greedy NMS of one group of one image, whose survivors join those of the other groups.
template <class Measure>
__global__ void __launch_bounds__(kSuppressThreads)
    groupKernel(__grid_constant__ RotatedNms const problem, Measure measure, Workspace workspace) {
  __shared__ int start;
  takeTurn();
  GroupCandidates<Measure> const list{{problem, measure, workspace.lists}};
  Key* const kept =
      workspace.keptByGroup + (list.image * gridDim.y + blockIdx.y) * workspace.groupRoom;
  int const count = suppressInBlock<Measure::template Tile>(list, KeptKeys{kept});
  CandidateLists const survivors = workspace.survivors;
  if (threadIdx.x == 0) start = atomicAdd(&survivors.counts[list.image], count);
  __syncthreads();
  for (int at = threadIdx.x; at < count; at += kSuppressThreads) {
    survivors.keys[list.image * survivors.capacity + start + at] = kept[at];
  }
}

// Marks each candidate that a better one overlaps.
template <class Measure>
__global__ void __launch_bounds__(kPairThreads)
    pairKernel(__grid_constant__ RotatedNms const problem, Measure measure, Workspace workspace) {
  using Tile = RotatedTile<Measure, kRivals>;
  __shared__ Tile tile;
  __shared__ Key rivalKeys[kRivals];
  takeTurn();
  Candidates const list(problem, measure, workspace.lists);
  unsigned* const fallen = workspace.fallen + list.image * workspace.words;
  int64_t const count = list.size(), me = threadIdx.x;
  int64_t const rows = ceilDiv(count, kPairThreads), tasks = rows * ceilDiv(count, kRivals);
  for (int64_t task = blockIdx.y; task < tasks; task += gridDim.y) {
    int64_t const at = task % rows * kPairThreads + me, first = task / rows * kRivals;
    int const rivals = min(count - first, int64_t{kRivals});
    // Spare threads repeat the last, so that all loads start together.
    int const mine = min(at, count - 1);
    Key const key = list.key(mine), rivalKey = list.key(min(first + me, count - 1));
    // Other blocks set these bits meanwhile. To miss one only repeats their work.
    unsigned* const marks = fallen + mine / kWarpSize;
    bool const open = at < count && !(__ldcg(marks) >> at % kWarpSize & 1);
    if (!__syncthreads_or(open)) continue;

    typename Tile::Suspect const suspect{list.box(indexOf(key)), measure};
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
// `fallen` is null where the list holds survivors alone.
template <class List, class Kept>
__device__ int rankSurvivors(List const& list, unsigned const* fallen, Kept const& kept) {
  __shared__ Ranking<kSuppressThreads, 1> ranking;
  auto const keyAt = [&](int at) {
    Key const key = list.key(at);
    return fallen && fallen[at / kWarpSize] >> at % kWarpSize & 1 ? kNoKey : key;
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

template <class Measure, bool kIsSettled>
__global__ void __launch_bounds__(kSuppressThreads)
    detectKernel(__grid_constant__ RotatedNms const problem, Measure measure, Workspace workspace,
                 Detections outputs) {
  awaitPreviousKernel();
  Candidates const list(problem, measure,
                        workspace.groups > 1 ? workspace.survivors : workspace.lists);
  auto const readBox = [&](int index, float (&values)[kRotatedValues]) {
    list.readBox(index, values);
  };
  DetectionRows<kRotatedValues, decltype(readBox)> const rows{problem.rules,
                                                              problem.scores.channels,
                                                              outputs,
                                                              problem.boxes.values.precision,
                                                              problem.scores.values.precision,
                                                              readBox};
  if constexpr (kIsSettled) {
    unsigned const* const fallen = workspace.fallen + list.image * workspace.words;
    rows.finish(rankSurvivors(list, problem.fast ? fallen : nullptr, rows));
  } else {
    rows.finish(suppressInBlock<Measure::template Tile>(list, rows));
  }
}

template <class Measure>
void suppress(RotatedNms const& problem, Workspace const& workspace, Detections outputs,
              cudaStream_t stream) {
  auto const measure = Measure::above(problem.rules.iouThreshold);
  if (problem.fast) {
    int64_t const most = workspace.lists.capacity;
    int64_t const tasks = ceilDiv(most, kPairThreads) * ceilDiv(most, kRivals);
    dim3 const grid(problem.images,
                    std::clamp<int64_t>(tasks, 1, ceilDiv(kMostPairBlocks, problem.images)));
    launchNext(pairKernel<Measure>, {grid, kPairThreads}, stream, problem, measure, workspace);
  } else if (workspace.groups > 1) {
    dim3 const grid(problem.images, workspace.groups);
    launchNext(groupKernel<Measure>, {grid, kSuppressThreads}, stream, problem, measure, workspace);
  }
  bool const isSettled = problem.fast || workspace.groups > 1;
  auto* const detect = isSettled ? detectKernel<Measure, true> : detectKernel<Measure, false>;
  launchNext(detect, {dim3(problem.images), kSuppressThreads}, stream, problem, measure, workspace,
             outputs);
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
  clearWords(workspace.lists.counts, workspace.zeroedBytes / sizeof(int), stream);
  listCandidates(problem, workspace.lists, stream);
  (problem.polygons ? suppress<PolygonIou> : suppress<ProbIou>)(problem, workspace, outputs,
                                                                stream);
  return cudaGetLastError();
}

}  // namespace trtsurgeon::kernels
