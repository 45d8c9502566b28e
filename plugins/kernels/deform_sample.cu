#include "kernels/bilinear.cuh"
#include "kernels/deform_sample.h"

namespace trtsurgeon::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kPacksPerLine = 8;  // of the cache
constexpr int kPlanesPerThread = 16;

// A team of threads takes one sample of one offset group, and shares out its `packs` of channels.
// Neighbouring threads write neighbouring addresses in either layout.
template <class P, bool kChannelsLast>
__global__ void __launch_bounds__(kThreads)
    deformSampleKernel(__grid_constant__ DeformSample const problem, P const* __restrict__ input,
                       P* __restrict__ output, int packs, int team, uint64_t threads) {
  uint64_t image = globalThread();
  if (image >= threads) return;
  WindowAxis const &y = problem.y, &x = problem.x;
  int const height = y.windows * y.kernel, width = x.windows * x.kernel;
  int member = kChannelsLast ? takeCoordinate(image, team) : 0;
  int const column = takeCoordinate(image, width), row = takeCoordinate(image, height);
  if (!kChannelsLast) member = takeCoordinate(image, team);
  int64_t const imageAndGroup = image;
  int const group = takeCoordinate(image, problem.offsetGroups);

  int const windowY = row / y.kernel, tapY = row % y.kernel;
  int const windowX = column / x.kernel, tapX = column % x.kernel;
  int64_t const windows = int64_t{y.windows} * x.windows;
  int64_t const window = int64_t{windowY} * x.windows + windowX;
  int64_t const tap = (imageAndGroup * y.kernel + tapY) * x.kernel + tapX;
  auto const position = [&](WindowAxis const& axis, int index, int within, int plane) {
    return static_cast<float>(int64_t{index} * axis.stride + within * axis.dilation -
                              axis.padBefore) +
           problem.offsets[(2 * tap + plane) * windows + window];
  };
  float const factor = problem.mask ? problem.mask[tap * windows + window] : 1;
  BilinearSample const sample(position(y, windowY, tapY, 0), position(x, windowX, tapX, 1),
                              {y.input, x.input});

  int64_t const inputArea = int64_t{y.input} * x.input, outputArea = int64_t{height} * width;
  int64_t const allPacks = int64_t{packs} * problem.offsetGroups;
  int64_t const step = kChannelsLast ? allPacks : 1;
  auto const start = [&](int64_t pack, int64_t area) {
    return image * allPacks * area + (kChannelsLast ? pack : pack * area);
  };
  output += (int64_t{row} * width + column) * step;
#pragma unroll 2
  for (int i = member; i < packs; i += team) {
    int const pack = group * packs + i;
    auto sums = Pack<float, P::kLanes>::filled(0);
    sample.addTo(sums, factor, input + start(pack, inputArea), step);
    output[start(pack, outputArea)] = rounded<P>(sums);
  }
}

template <class P, bool kChannelsLast>
void launch(DeformSample const& problem, void const* input, void* output, cudaStream_t stream) {
  int const packs = ceilDiv(problem.features.channels / problem.offsetGroups, P::kLanes);
  int const team =
      kChannelsLast ? std::min(packs, kPacksPerLine) : ceilDiv(packs, kPlanesPerThread);
  int64_t const threads = int64_t{problem.features.batch} * problem.offsetGroups * team *
                          problem.y.windows * problem.y.kernel * problem.x.windows *
                          problem.x.kernel;
  if (threads == 0) return;
  auto const kernel = deformSampleKernel<P, kChannelsLast>;
  kernel<<<blocksFor(threads, kThreads), kThreads, 0, stream>>>(
      problem, static_cast<P const*>(input), static_cast<P*>(output), packs, team, threads);
}

}  // namespace

cudaError_t deformSample(DeformSample const& problem, void const* input, void* output,
                         cudaStream_t stream) {
  return launchTyped(problem.features.precision, [&](auto element) {
    using T = decltype(element);
    bool const planar = problem.features.layout == Layout::Planar;
    (planar ? launch<Pack<T, 1>, false> : launch<WidePack<T>, true>)(problem, input, output,
                                                                     stream);
  });
}

}  // namespace trtsurgeon::kernels
