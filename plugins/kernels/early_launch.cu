#include "kernels/early_launch.cuh"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads) clearKernel(unsigned* words, uint64_t count) {
  takeTurn();
  if (globalThread() < count) words[globalThread()] = 0;
}

}  // namespace

void clearWords(void* words, int64_t count, cudaStream_t stream) {
  launchNext(clearKernel, {blocksFor(count, kThreads), kThreads}, stream,
             static_cast<unsigned*>(words), count);
}

}  // namespace trtsurgeon::kernels
