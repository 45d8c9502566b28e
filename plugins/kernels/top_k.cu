// A long row is cut into slices. A block finds the best k of each slice, then one block the best k
// of those.
#include "kernels/ranking.cuh"
#include "kernels/top_k.h"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 1024;
constexpr int kShortestSlice = 4096;
using BlockRanking = Ranking<kThreads, 2>;

__device__ Key keyAt(TopK const& problem, int row, int index) {
  int64_t const at = int64_t{row} * problem.shape.length + index;
  if (problem.mask && problem.mask[at] == 0) return kNoKey;
  if (problem.integers) {
    unsigned const rising = static_cast<unsigned const*>(problem.values.data)[at] ^ 0x80000000u;
    return keyFromRank(problem.largest ? ~rising : rising, index);
  }
  float const value = load(problem.values, at);
  return makeKey(problem.largest ? value : -value, index);
}

// Calls emit(place, key) for the best k keys and returns how many there were.
template <class KeyAt, class Emit>
__device__ int emitBest(KeyAt keys, int size, int k, Emit emit) {
  __shared__ BlockRanking ranking;
  int count = 0;
  for (Batch batch{0, 0}; batch.rest != kNoKey && count < k;) {
    batch = ranking.next(keys, size, batch.rest);
    int const taken = min(batch.count, k - count);
    for (int i = threadIdx.x; i < taken; i += kThreads) emit(count + i, ranking.keys[i]);
    count += taken;
  }
  return count;
}

__global__ void __launch_bounds__(kThreads)
    sliceKernel(__grid_constant__ TopK const problem, int slices, Key* shortlists) {
  int const k = problem.shape.k;
  int const row = blockIdx.x / slices;
  int64_t const length = problem.shape.length;
  int const first = length * (blockIdx.x % slices) / slices;
  int const end = length * (blockIdx.x % slices + 1) / slices;
  Key* const shortlist = shortlists + int64_t{k} * blockIdx.x;
  int const count = emitBest([&](int i) { return keyAt(problem, row, first + i); }, end - first, k,
                             [&](int place, Key key) { shortlist[place] = key; });
  for (int place = count + threadIdx.x; place < k; place += kThreads) shortlist[place] = kNoKey;
}

template <class Bits>
__global__ void __launch_bounds__(kThreads)
    rowKernel(__grid_constant__ TopK const problem, int slices, Key const* shortlists,
              TopKOutputs outputs) {
  int const k = problem.shape.k;
  int const row = blockIdx.x;
  auto const* const source =
      static_cast<Bits const*>(problem.values.data) + int64_t{row} * problem.shape.length;
  auto* const values = static_cast<Bits*>(outputs.values) + int64_t{row} * k;
  int* const indices = outputs.indices + int64_t{row} * k;
  auto const keys = [&](int i) {
    return slices > 1 ? shortlists[int64_t{row} * slices * k + i] : keyAt(problem, row, i);
  };
  int const count =
      emitBest(keys, slices > 1 ? slices * k : problem.shape.length, k, [&](int place, Key key) {
        values[place] = source[indexOf(key)];
        indices[place] = indexOf(key);
      });
  for (int place = count + threadIdx.x; place < k; place += kThreads) {
    values[place] = 0;
    indices[place] = 0;
  }
  if (threadIdx.x == 0) outputs.counts[row] = count;
}

// Gives both steps about as many keys.
int sliceCount(TopKShape const& shape) {
  if (shape.k == 0) return 1;
  int const balanced = static_cast<int>(std::sqrt(shape.length / shape.k));
  int const slices = std::min(balanced, shape.length / kShortestSlice);
  return slices < 4 ? 1 : slices;
}

}  // namespace

size_t topKWorkspace(TopKShape const& shape) {
  int const slices = sliceCount(shape);
  return slices == 1 ? 0 : sizeof(Key) * shape.rows * slices * shape.k;
}

cudaError_t topK(TopK const& problem, TopKOutputs outputs, void* workspace, cudaStream_t stream) {
  int const rows = problem.shape.rows;
  if (rows == 0) return cudaSuccess;
  int const slices = sliceCount(problem.shape);
  auto* const shortlists = static_cast<Key*>(workspace);
  if (slices > 1) sliceKernel<<<rows * slices, kThreads, 0, stream>>>(problem, slices, shortlists);
  bool const narrow = problem.values.precision == Precision::Half;
  auto const kernel = narrow ? rowKernel<uint16_t> : rowKernel<uint32_t>;
  kernel<<<rows, kThreads, 0, stream>>>(problem, slices, shortlists, outputs);
  return cudaGetLastError();
}

}  // namespace trtsurgeon::kernels
