// Layer and RMS normalization. A warp takes one pixel, and reads it once for each statistic: a
// variance that is the difference of two means would lose its digits.
#include "kernels/steps/values.cuh"

namespace trtsurgeon::kernels::steps {
namespace {

constexpr int kWarps = 4;
constexpr int kSpan = kWarpSize * kPack;  // the channels that a warp takes at a time

__global__ void __launch_bounds__(kWarps* kWarpSize)
    normKernel(__grid_constant__ Norm const step, int pixels) {
  int const pixel = blockIdx.x * kWarps + threadIdx.x / kWarpSize;
  int const first = threadIdx.x % kWarpSize * kPack, width = step.target.channels;
  auto const load = [&](int channel) {
    return widened(read<kPack>(pixelAt(step.source, pixel) + channel));
  };
  auto const weights = [&](int row, int channel) {
    return readConstantIf(channel < width, step.weights + row * width + channel);
  };
  uint4 nextGains = weights(0, first), nextBiases = weights(1, first);
  takeTurn();
  if (pixel >= pixels) return;

  auto const meanOf = [&](auto term) {
    float sum = 0;
    for (int channel = first; channel < width; channel += kSpan) {
      auto const values = load(channel);
#pragma unroll
      for (int i = 0; i < kPack; ++i) sum += channel + i < step.channels ? term(values.lane[i]) : 0;
    }
    for (int d = 1; d < kWarpSize; d *= 2) sum += __shfl_xor_sync(kWholeWarp, sum, d);
    return sum / step.channels;
  };
  float const mean = step.centres ? meanOf([](float x) { return x; }) : 0;
  float const variance = meanOf([&](float x) { return (x - mean) * (x - mean); });
  float const factor = 1 / sqrtf(variance + step.epsilon);

  for (int channel = first; channel < width; channel += kSpan) {
    auto values = load(channel);
    auto const gains = widened(nextGains), biases = widened(nextBiases);
    nextGains = weights(0, channel + kSpan), nextBiases = weights(1, channel + kSpan);
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      float const normal = channel + i < step.channels ? (values.lane[i] - mean) * factor : 0;
      values.lane[i] = fmaf(normal, gains.lane[i], biases.lane[i]);
    }
    activate(values.lane, step.activation);
    write<kPack>(pixelAt(step.target, pixel) + channel, values.lane);
  }
}

}  // namespace

void norm(Norm const& step, Queue queue) {
  int const pixels = step.batch * step.target.size.height * step.target.size.width;
  launchStep(queue, normKernel, {blocksFor(pixels, kWarps), kWarps * kWarpSize}, step, pixels);
}

}  // namespace trtsurgeon::kernels::steps
