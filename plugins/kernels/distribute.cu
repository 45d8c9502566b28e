#include <cub/block/block_scan.cuh>

#include "kernels/common.cuh"
#include "kernels/distribute.h"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 1024;

// A block per level. Each also counts the ROIs of the lower levels, for the restore index.
__global__ void __launch_bounds__(kThreads)
    distributeKernel(__grid_constant__ Distribute const problem, Distributed outputs) {
  using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  int const level = blockIdx.x;
  int64_t const firstRow = int64_t{level} * problem.count;
  int* const sources = outputs.sources + firstRow;

  int placed = 0, lower = 0, begin = 0;
  for (int image = 0; image < problem.images; ++image) {
    int const rest = problem.count - begin;
    int const end = begin + (problem.perImage ? min(max(problem.perImage[image], 0), rest) : rest);
    int const placedBefore = placed;
    for (int64_t first = begin; first < end; first += kThreads) {
      int64_t const row = first + threadIdx.x;
      int const own = row < end ? problem.levels.levelOf(loadFour(problem.rois, row)) : -1;
      int place, total;
      Scan(scan).ExclusiveSum(own == level, place, total);
      if (own == level) sources[placed + place] = row;
      if (row < end && own < 0 && level == 0) outputs.restore[row] = 0;
      placed += total;
      lower += __syncthreads_count(own >= 0 && own < level);
    }
    if (threadIdx.x == 0) outputs.perImage[level * problem.images + image] = placed - placedBefore;
    begin = end;
  }

  for (int64_t place = threadIdx.x; place < problem.count; place += kThreads) {
    bool const real = place < placed;
    int64_t const row = real ? sources[place] : 0;
    for (int i = 0; i < 4; ++i) {
      float const value = real ? load(problem.rois, 4 * row + i) : 0;
      store(outputs.rois, problem.rois.precision, 4 * (firstRow + place) + i, value);
    }
    if (real) outputs.restore[row] = lower + place;
    if (!real) sources[place] = 0;
    if (level == 0 && place >= begin) outputs.restore[place] = 0;
  }
}

}  // namespace

cudaError_t distribute(Distribute const& problem, Distributed outputs, cudaStream_t stream) {
  distributeKernel<<<problem.levels.count, kThreads, 0, stream>>>(problem, outputs);
  return cudaGetLastError();
}

}  // namespace trtsurgeon::kernels
