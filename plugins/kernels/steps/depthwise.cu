// Depthwise convolutions and means over a window. A thread makes a few channels of one pixel.
#include "kernels/steps/values.cuh"

namespace trtsurgeon::kernels::steps {
namespace {

template <int N>
__device__ void multiplyInto(Pack<float, N>& sums, Stored<N> input, Stored<N> weights) {
  auto const x = widened(input), w = widened(weights);
#pragma unroll
  for (int i = 0; i < N; ++i) sums.lane[i] = fmaf(x.lane[i], w.lane[i], sums.lane[i]);
}

template <int N>
class Output {
 public:
  __device__ Output(Depthwise const& step, Places const& places)
      : step_(step), at_(places.own(N)) {}

  __device__ bool isReal() const { return at_.isReal; }

  // The row after the last tap's holds the bias.
  __device__ Stored<N> weights(int tap) const {
    return read<N>(step_.weights + tap * step_.source.channels + at_.channel);
  }

  // Null in the padding.
  __device__ Halves const* input(int row, int column) const {
    auto const& [down, across] = step_.window;
    int const y = at_.y * down.stride - down.before + row * down.dilation;
    int const x = at_.x * across.stride - across.before + column * across.dilation;
    Maps const& source = step_.source;
    Halves const* const first = pixelAt(source, at_.image, y, x) + at_.channel;
    return isWithin(y, source.size.height) && isWithin(x, source.size.width) ? first : nullptr;
  }

  __device__ Stored<N> residual() const {
    Maps const& maps = step_.finish.residual;
    return maps.data ? read<N>(pixelAt(maps, at_.image, at_.y, at_.x) + at_.channel) : Stored<N>{};
  }

  __device__ void finish(Pack<float, N> sums, Stored<N> residual) const {
    activate(sums.lane, step_.finish.activation);
    addTo(sums.lane, residual);
    activate(sums.lane, step_.finish.last);
    write<N>(pixelAt(step_.finish.target, at_.pixel) + at_.channel, sums.lane);
  }

 private:
  Depthwise const& step_;
  Places::Place at_;
};

// Has its weights at hand before its turn, and then all its loads in flight at once.
template <int kSide, int N>
__global__ void __launch_bounds__(Places::kThreads)
    smallWindowKernel(__grid_constant__ Depthwise const step, Places places) {
  constexpr int kTaps = kSide * kSide;
  Output<N> const output(step, places);
  Stored<N> weights[kTaps], inputs[kTaps] = {};
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) weights[tap] = output.weights(tap);
  auto sums = widened(output.weights(kTaps));
  takeTurn();
  if (!output.isReal()) return;
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) {
    if (auto const* const input = output.input(tap / kSide, tap % kSide))
      inputs[tap] = read<N>(input);
  }
  auto const residual = output.residual();
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) multiplyInto<N>(sums, inputs[tap], weights[tap]);
  output.finish(sums, residual);
}

__global__ void __launch_bounds__(Places::kThreads)
    anyWindowKernel(__grid_constant__ Depthwise const step, Places places) {
  constexpr int kAtOnce = 8;
  constexpr unsigned kOnes = 0x3c003c00;
  Output<kPack> const output(step, places);
  takeTurn();
  if (!output.isReal()) return;
  int const rows = step.window.y.kernel, columns = step.window.x.kernel;
  auto sums = widened(step.weights ? output.weights(rows * columns) : uint4{});
  int inside = 0;
  for (int row = 0; row < rows; ++row) {
    for (int first = 0; first < columns; first += kAtOnce) {
      uint4 inputs[kAtOnce] = {}, weights[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        auto const* const input = first + i < columns ? output.input(row, first + i) : nullptr;
        weights[i] = {kOnes, kOnes, kOnes, kOnes};
        if (input) inputs[i] = read<kPack>(input), ++inside;
        if (input && step.weights) weights[i] = output.weights(row * columns + first + i);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i < columns) multiplyInto<kPack>(sums, inputs[i], weights[i]);
      }
    }
  }
  if (!step.weights) {
    float const share = reciprocal(step.countsPads ? rows * columns : inside);
#pragma unroll
    for (float& sum : sums.lane) sum *= share;
  }
  output.finish(sums, output.residual());
}

}  // namespace

void depthwise(Depthwise const& step, Queue queue) {
  auto const launch = [&](auto kernel, int lanes) {
    Places const places(step.batch, step.finish.target.size, step.source.channels / lanes);
    launchStep(queue, kernel, places.grid(), step, places);
  };
  int const side =
      step.weights && step.window.y.kernel == step.window.x.kernel ? step.window.y.kernel : 0;
  // Few threads finish sooner with less to do each.
  Grid const grid =
      Places(step.batch, step.finish.target.size, step.source.channels / kPack).grid();
  if (side == 3 && grid.blocks.x < kBlocksToFillAGpu) return launch(smallWindowKernel<3, 4>, 4);
  if (side == 3) return launch(smallWindowKernel<3, 8>, 8);
  if (side == 5) return launch(smallWindowKernel<5, 4>, 4);
  launch(anyWindowKernel, kPack);
}

}  // namespace trtsurgeon::kernels::steps
