#include <cub/block/block_reduce.cuh>

#include "kernels/nms.h"
#include "kernels/suppress_in_block.cuh"
#include "kernels/suppress_on_grid.cuh"

namespace trtsurgeon::kernels {
namespace {

constexpr int kEmitThreads = 256;
constexpr int kMaxEmitBlocks = 512;

template <class T>
__device__ T valueOf(Setting<T> setting) {
  return setting.onDevice ? *setting.onDevice : setting.fixed;
}

// The candidates of one class of one image.
struct ClassList {
  Nms const& problem;
  int64_t firstScore;
  int64_t firstBox;
  float scoreThreshold;

  __device__ int size() const { return problem.shape.boxes; }
  __device__ int limit() const { return min(valueOf(problem.maxOutput), problem.shape.capacity); }
  __device__ float iouThreshold() const { return valueOf(problem.iouThreshold); }

  __device__ int group(int index) const {
    return problem.groups ? problem.groups[firstBox + index] : 0;
  }

  __device__ Key key(int index) const {
    float const score = load(problem.scores, firstScore + index);
    bool const passes = !problem.filtersScores || score > scoreThreshold;
    return group(index) != kAbsentGroup && passes ? makeKey(score, index) : kNoKey;
  }

  __device__ Box box(int index) const {
    float4 const stored = loadFour(problem.boxes, firstBox + index);
    return {problem.centreSize ? cornersFromCentre(stored) : sortCorners(stored), group(index)};
  }
};

struct ClassLists {
  Nms problem;

  __device__ ClassList list(int index) const {
    int64_t const boxes = problem.shape.boxes;
    return {problem, index * boxes, index / problem.shape.classes * boxes,
            valueOf(problem.scoreThreshold)};
  }
};

struct KeptIndices {
  int* indices;

  __device__ void put(int place, Key key) const { indices[place] = indexOf(key); }
  __device__ int indexAt(int place) const { return indices[place]; }
};

__global__ void __launch_bounds__(kSuppressThreads)
    blockPerListKernel(__grid_constant__ ClassLists const lists, Shortlists shortlists,
                       grid::Results results) {
  takeTurn();
  KeptIndices const kept{results.kept + int64_t{results.capacity} * blockIdx.x};
  int const count = suppressInBlock(lists.list(blockIdx.x), kept, shortlists.of(blockIdx.x));
  if (threadIdx.x == 0) results.counts[blockIdx.x] = count;
}

// Joins the lists' survivors into rows. Each block takes a run of lists and a share of the padding.
__global__ void __launch_bounds__(kEmitThreads)
    emitKernel(grid::Results results, int lists, int classes, int* rows, int* count) {
  using Reduce = cub::BlockReduce<int2, kEmitThreads>;
  __shared__ Reduce::TempStorage reduction;
  __shared__ int2 beforeAndTotal;
  awaitPreviousKernel();
  int const perBlock = ceilDiv(lists, gridDim.x);
  int const first = blockIdx.x * perBlock;

  int2 sums{0, 0};
  for (int list = threadIdx.x; list < lists; list += kEmitThreads) {
    sums.x += list < first ? results.counts[list] : 0;
    sums.y += results.counts[list];
  }
  sums = Reduce(reduction).Reduce(sums, [](int2 a, int2 b) { return int2{a.x + b.x, a.y + b.y}; });
  if (threadIdx.x == 0) beforeAndTotal = sums;
  __syncthreads();
  auto const [before, total] = beforeAndTotal;
  if (globalThread() == 0) *count = total;

  int* row = rows + int64_t{3} * before;
  for (int list = first; list < min(first + perBlock, lists); ++list) {
    int const* const kept = results.kept + int64_t{results.capacity} * list;
    int64_t const survivors = results.counts[list];
    for (int64_t i = threadIdx.x; i < survivors; i += kEmitThreads) {
      row[3 * i] = list / classes;
      row[3 * i + 1] = list % classes;
      row[3 * i + 2] = kept[i];
    }
    row += 3 * survivors;
  }
  int64_t const end = int64_t{3} * lists * results.capacity;
  for (int64_t i = int64_t{3} * total + globalThread(); i < end; i += gridDim.x * kEmitThreads) {
    rows[i] = 0;
  }
}

// With few outputs a block is done after a batch or two, sooner than the grid could be launched.
bool suitsGrid(int lists, NmsShape const& shape) {
  return lists <= grid::kMostLists && shape.capacity > kSuppressThreads &&
         shape.boxes > 2 * kSuppressThreads;
}

grid::Results carveResults(NmsShape const& shape, Arena& arena) {
  int64_t const lists = int64_t{shape.batch} * shape.classes;
  return {arena.take<int>(lists * shape.capacity), arena.take<int>(lists), shape.capacity};
}

void suppress(Nms const& problem, grid::Results results, Arena arena, cudaStream_t stream) {
  NmsShape const& shape = problem.shape;
  int const lists = shape.batch * shape.classes;
  if (suitsGrid(lists, shape)) {
    grid::suppress(ClassLists{problem}, lists, shape.boxes, {lists, shape.boxes, arena}, results,
                   stream);
    return;
  }
  Shortlists const shortlists(lists, shape.boxes, arena);
  if (shortlists.shares == 0) {
    blockPerListKernel<<<lists, kSuppressThreads, 0, stream>>>({problem}, shortlists, results);
    return;
  }
  shortlistKernel<<<dim3(shortlists.shares, lists), Shortlists::kThreads, 0, stream>>>(
      ClassLists{problem}, shortlists);
  launchNext(blockPerListKernel, {dim3(lists), kSuppressThreads}, stream, ClassLists{problem},
             shortlists, results);
}

bool isEmpty(NmsShape const& shape) {
  return shape.batch == 0 || shape.classes == 0 || shape.capacity == 0;
}

}  // namespace

size_t nmsWorkspace(NmsShape const& shape) {
  Arena results(nullptr);
  carveResults(shape, results);
  size_t most = results.used();
  // Fewer lists take other ways and larger batches, so the most lists need not need the most room.
  int64_t const lists = int64_t{shape.batch} * shape.classes;
  for (int fewer = 1; fewer <= std::min<int64_t>(lists, Shortlists::kMostLists); ++fewer) {
    Arena inBlocks = results, onGrid = results;
    Shortlists(fewer, shape.boxes, inBlocks);
    if (suitsGrid(fewer, shape)) grid::Batches(fewer, shape.boxes, onGrid);
    most = std::max({most, inBlocks.used(), onGrid.used()});
  }
  return most;
}

cudaError_t nmsRows(Nms const& problem, int* rows, int* count, void* memory, cudaStream_t stream) {
  NmsShape const& shape = problem.shape;
  if (isEmpty(shape)) return cudaMemsetAsync(count, 0, sizeof(int), stream);
  Arena arena(memory);
  grid::Results const results = carveResults(shape, arena);
  suppress(problem, results, arena, stream);
  int const lists = shape.batch * shape.classes;
  int64_t const busyBlocks =
      std::max<int64_t>(lists, blocksFor(int64_t{lists} * shape.capacity, 4 * kEmitThreads));
  launchNext(emitKernel, {dim3(std::min<int64_t>(busyBlocks, kMaxEmitBlocks)), kEmitThreads},
             stream, results, lists, shape.classes, rows, count);
  return cudaGetLastError();
}

cudaError_t nmsIndices(Nms const& problem, int* indices, int* count, void* memory,
                       cudaStream_t stream) {
  NmsShape const& shape = problem.shape;
  if (isEmpty(shape)) return cudaMemsetAsync(count, 0, sizeof(int), stream);
  cudaMemsetAsync(indices, 0, sizeof(int) * shape.capacity, stream);
  suppress(problem, {indices, count, shape.capacity}, Arena(memory), stream);
  return cudaGetLastError();
}

}  // namespace trtsurgeon::kernels
