// Kernels of one op that follow each other. From Hopper on, each is launched while the one before
// it still runs, which hides most of the gap between them. Elsewhere these are plain launches.
//
// An op's first kernel is launched plainly, or waits before it admits the next. So the op's inputs
// are ready for all that follow.
#pragma once

#include "kernels/common.cuh"

namespace trtsurgeon::kernels {

__device__ inline void admitNextKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Comes before any use of the workspace or the outputs, and before any return: the next kernel
// waits for this one alone.
__device__ inline void awaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline void takeTurn() {
  awaitPreviousKernel();
  admitNextKernel();
}

// The first kernel of many ops. Unlike a memset, it lets the next one start early.
void clearWords(void* words, int64_t count, cudaStream_t stream);

struct Grid {
  dim3 blocks;
  int threads;
  size_t sharedBytes = 0;
};

inline bool canStartEarly(void const* kernel) {
  // Older releases cannot capture such a launch in a graph, and older PTX has no wait in it.
  constexpr int kLeastCuda = 12030, kLeastPtx = 90;
  int driver = 0;
  cudaFuncAttributes attributes{};
  cudaDriverGetVersion(&driver);
  cudaFuncGetAttributes(&attributes, kernel);
  return std::min(driver, CUDART_VERSION) >= kLeastCuda && attributes.ptxVersion >= kLeastPtx;
}

template <class... Parameters, class... Arguments>
void launchOn(Queue queue, void (*kernel)(Parameters...), Grid grid,
              Arguments const&... arguments) {
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t const config{grid.blocks, dim3(grid.threads), grid.sharedBytes, queue.stream,
                                  &early,      queue.early};
  cudaLaunchKernelEx(&config, kernel, arguments...);
}

template <class... Parameters, class... Arguments>
void launchNext(void (*kernel)(Parameters...), Grid grid, cudaStream_t stream,
                Arguments const&... arguments) {
  launchOn({stream, canStartEarly(reinterpret_cast<void*>(kernel))}, kernel, grid, arguments...);
}

}  // namespace trtsurgeon::kernels
