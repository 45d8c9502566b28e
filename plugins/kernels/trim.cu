#include "kernels/common.cuh"
#include "kernels/trim.h"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 256;
constexpr unsigned kMaxBlocks = 2048;

template <class Word>
__global__ void trimKernel(Trim const problem) {
  int const rows = min(max(*problem.count, 0), problem.capacity);
  if (globalThread() == 0) *problem.size = rows;
  uint64_t const words = rows * problem.rowBytes / sizeof(Word);
  for (uint64_t i = globalThread(); i < words; i += gridDim.x * kThreads) {
    static_cast<Word*>(problem.output)[i] = static_cast<Word const*>(problem.input)[i];
  }
}

template <class Word>
bool launchIfAligned(Trim const& problem, cudaStream_t stream) {
  auto const offsets = reinterpret_cast<uintptr_t>(problem.input) |
                       reinterpret_cast<uintptr_t>(problem.output) | problem.rowBytes;
  if (offsets % sizeof(Word) != 0) return false;
  unsigned const blocks = blocksFor(problem.capacity * problem.rowBytes / sizeof(Word), kThreads);
  trimKernel<Word><<<std::clamp(blocks, 1u, kMaxBlocks), kThreads, 0, stream>>>(problem);
  return true;
}

}  // namespace

cudaError_t trim(Trim const& problem, cudaStream_t stream) {
  if (!launchIfAligned<uint4>(problem, stream) && !launchIfAligned<uint32_t>(problem, stream)) {
    launchIfAligned<uint8_t>(problem, stream);
  }
  return cudaGetLastError();
}

}  // namespace trtsurgeon::kernels
