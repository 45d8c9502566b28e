// A long row is cut into slices, and a block shortlists the best of each; for a very long row that
// is done twice. Then one block sorts the best k of what is left.
#include "kernels/ranking.cuh"
#include "kernels/top_k.h"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 1024;
constexpr int kShortestSlice = 4096, kLongSlice = 32768, kMostSlices = 256;

__device__ Key keyOfValue(TopK const& problem, int64_t at, int index) {
  if (problem.integers) {
    unsigned const rising = static_cast<unsigned const*>(problem.values.data)[at] ^ 0x80000000u;
    return keyFromRank(problem.largest ? ~rising : rising, index);
  }
  float const value = load(problem.values, at);
  return makeKey(problem.largest ? value : -value, index);
}

// What is left of every row: its shortlists or, with null keys, all of it.
struct Field {
  Key* keys;
  int size;

  __device__ Key key(TopK const& problem, int row, int index) const {
    int64_t const at = int64_t{row} * size + index;
    if (keys) return keys[at];
    Key const key = keyOfValue(problem, at, index);  // read beside the mask, not after it
    return problem.mask && problem.mask[at] == 0 ? kNoKey : key;
  }
};

__global__ void __launch_bounds__(kThreads)
    sliceKernel(__grid_constant__ TopK const problem, Field field, int slices, Key* shortlists) {
  __shared__ Selection<kThreads> selection;
  int const k = problem.shape.k, room = roomFor(k);
  int const row = blockIdx.x / slices;
  int const first = int64_t{field.size} * (blockIdx.x % slices) / slices;
  int const end = int64_t{field.size} * (blockIdx.x % slices + 1) / slices;
  Key* const shortlist = shortlists + int64_t{room} * blockIdx.x;
  auto const keys = [&](int i) { return field.key(problem, row, first + i); };
  int const count = selection.next(keys, end - first, 0, shortlist, k, room).count;
  for (int place = count + threadIdx.x; place < room; place += kThreads) shortlist[place] = kNoKey;
}

template <class Bits>
__global__ void __launch_bounds__(kThreads)
    rowKernel(__grid_constant__ TopK const problem, Field field, TopKOutputs outputs) {
  __shared__ Ranking<kThreads, 2> ranking;
  int const k = problem.shape.k;
  int const row = blockIdx.x;
  auto const* const source =
      static_cast<Bits const*>(problem.values.data) + int64_t{row} * problem.shape.length;
  auto* const values = static_cast<Bits*>(outputs.values) + int64_t{row} * k;
  int* const indices = outputs.indices + int64_t{row} * k;
  auto const keys = [&](int i) { return field.key(problem, row, i); };
  int count = 0;
  for (Batch batch{0, 0}; batch.rest != kNoKey && count < k;) {
    batch = ranking.next(keys, field.size, batch.rest, k - count);
    int const taken = min(batch.count, k - count);
    for (int i = threadIdx.x; i < taken; i += kThreads) {
      int const index = indexOf(ranking.keys[i]);
      values[count + i] = source[index];
      indices[count + i] = index;
    }
    count += taken;
  }
  for (int place = count + threadIdx.x; place < k; place += kThreads) {
    values[place] = 0;
    indices[place] = 0;
  }
  if (threadIdx.x == 0) outputs.counts[row] = count;
}

// Gives this step and the next about as many keys per block, unless that leaves the GPU idle.
int sliceCount(int size, int k) {
  if (k == 0) return 1;
  int const balanced = std::min(static_cast<int>(std::sqrt(size / k)), size / kShortestSlice);
  if (balanced < 4) return 1;
  return std::max(balanced, std::min({size / kLongSlice, size / k / 8, kMostSlices}));
}

// Calls step(field, slices, shortlists) for each round of slices, and returns what they leave.
template <class Step>
Field narrowed(TopKShape const& shape, Arena& arena, Step step) {
  Field field{nullptr, shape.length};
  for (int round = 0; round == 0 || (round == 1 && field.size > kLongSlice); ++round) {
    int const slices = sliceCount(field.size, shape.k);
    if (slices == 1) break;
    int const size = slices * roomFor(shape.k);
    Field const next{arena.take<Key>(int64_t{shape.rows} * size), size};
    step(field, slices, next.keys);
    field = next;
  }
  return field;
}

}  // namespace

size_t topKWorkspace(TopKShape const& shape) {
  Arena arena(nullptr);
  narrowed(shape, arena, [](Field, int, Key*) {});
  return arena.used();
}

cudaError_t topK(TopK const& problem, TopKOutputs outputs, void* workspace, cudaStream_t stream) {
  int const rows = problem.shape.rows;
  if (rows == 0) return cudaSuccess;
  Arena arena(workspace);
  Field const left = narrowed(problem.shape, arena, [&](Field field, int slices, Key* shortlists) {
    sliceKernel<<<rows * slices, kThreads, 0, stream>>>(problem, field, slices, shortlists);
  });
  bool const narrow = problem.values.precision == Precision::Half;
  auto const kernel = narrow ? rowKernel<uint16_t> : rowKernel<uint32_t>;
  kernel<<<rows, kThreads, 0, stream>>>(problem, left, outputs);
  return cudaGetLastError();
}

}  // namespace trtsurgeon::kernels
