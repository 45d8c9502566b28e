#include "kernels/common.cuh"
#include "kernels/leaky_relu.h"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 256;

template <class P>
__global__ void leakyReluKernel(P const* __restrict__ input, P* __restrict__ output, int64_t count,
                                float slope) {
  int64_t const index = globalThread();
  if (index < count) output[index] = scaleNegatives(input[index], slope);
}

template <class P>
void launchPacks(void const* input, void* output, int64_t first, int64_t count, float slope,
                 cudaStream_t stream) {
  if (count == 0) return;
  leakyReluKernel<<<blocksFor(count, kThreads), kThreads, 0, stream>>>(
      static_cast<P const*>(input) + first, static_cast<P*>(output) + first, count, slope);
}

}  // namespace

cudaError_t leakyRelu(Floats input, void* output, int64_t count, float slope, cudaStream_t stream) {
  return launchTyped(input.precision, [&](auto element) {
    using T = decltype(element);
    using Wide = WidePack<T>;
    auto const addresses =
        reinterpret_cast<uintptr_t>(input.data) | reinterpret_cast<uintptr_t>(output);
    int64_t const packs = addresses % sizeof(Wide) == 0 ? count / Wide::kLanes : 0;
    int64_t const packed = packs * Wide::kLanes;
    launchPacks<Wide>(input.data, output, 0, packs, slope, stream);
    launchPacks<Pack<T, 1>>(input.data, output, packed, count - packed, slope, stream);
  });
}

}  // namespace trtsurgeon::kernels
