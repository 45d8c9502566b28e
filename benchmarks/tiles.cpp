// Times the tiles of convolutions, and gives the model's times for the same. tiles.py compiles it.
#include <algorithm>
#include <random>
#include <variant>

#include "kernels/steps/tile_costs.h"

namespace {

using namespace trtsurgeon::kernels;
using namespace trtsurgeon::kernels::steps;

constexpr size_t kValues = 1 << 27;  // of each array; tiles.py keeps its layers within that
constexpr double kCyclesPerMicrosecond = 1755;

// With a `tail`, a pointwise convolution of that many filters follows in the same launch. With a
// `depthwiseStride`, a depthwise one does.
struct Layer {
  int batch, side, channels, filters, kernel, stride, hasResidual, tail, depthwiseStride;
};

struct Bench {
  Halves *input, *output, *residual, *weights;
  cudaStream_t stream;
  cudaEvent_t start, end;
  std::vector<std::variant<Tiling, PairTiling, DepthwiseTiling>> timed;

  Bench() {
    std::mt19937 random(0);
    std::vector<Halves> values(kValues);
    std::ranges::generate(values, [&] { return (random() & 0x83ff) | 0x2800; });  // near 1/32
    for (Halves** array : {&input, &output, &residual, &weights}) {
      cudaMalloc(reinterpret_cast<void**>(array), kValues * sizeof(Halves));
      cudaMemcpy(*array, values.data(), kValues * sizeof(Halves), cudaMemcpyHostToDevice);
    }
    cudaStreamCreate(&stream);
    cudaEventCreate(&start);
    cudaEventCreate(&end);
  }

  Conv convOf(Layer const& layer) const {
    int const pad = layer.kernel / 2, side = (layer.side - 1) / layer.stride + 1;
    WindowAxis const axis{layer.kernel, layer.stride, 1, pad, pad};
    Maps const source{input, layer.channels, layer.channels, {layer.side, layer.side}};
    Maps const target{output, layer.filters, layer.filters, {side, side}};
    Maps added = target;
    added.data = layer.hasResidual ? residual : nullptr;
    return {layer.batch, 1,      {source}, {axis, axis}, 1,
            target.size, {1, 1}, {},       weights,      {target, {Function::Silu}, added}};
  }

  // Of one launch in a row of them, replayed from a graph. Negative if CUDA fails.
  float microseconds(auto const& problem, auto const& tiling, int launches) const {
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    for (int i = 0; i < launches; ++i)
      convolve(problem, tiling, {stream, i > 0 && currentDevice().startsEarly});
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiateWithFlags(&replay, graph, 0);
    cudaGraphLaunch(replay, stream);
    cudaEventRecord(start, stream);
    cudaGraphLaunch(replay, stream);
    cudaEventRecord(end, stream);
    cudaEventSynchronize(end);
    float milliseconds = -1;
    cudaEventElapsedTime(&milliseconds, start, end);
    cudaGraphExecDestroy(replay);
    cudaGraphDestroy(graph);
    return 1000 * milliseconds / launches;
  }

  // The model's favourites, and then ever fewer of the rest.
  int timeTiles(auto const& problem, int most, float* times) {
    auto const tilings = likelyTilings(problem, currentDevice(), most * most);
    if (tilings.empty()) return 0;
    int const launches = std::clamp<int>(60 / microseconds(problem, tilings[0], 2), 3, 16);
    int count = 0;
    for (size_t rank = 0; rank < tilings.size() && count < most; rank += 1 + rank / 24) {
      times[count++] = microseconds(problem, tilings[rank], launches);
      timed.push_back(tilings[rank]);
    }
    return count;
  }
};

Bench& bench() {
  static Bench one;
  return one;
}

}  // namespace

extern "C" int timeTiles(Layer const* layer, int most, float* times) {
  Conv const head = bench().convOf(*layer);
  if (layer->depthwiseStride) {
    Conv const next = bench().convOf({layer->batch, head.positions.width, layer->filters,
                                      layer->filters, kTailSide, layer->depthwiseStride});
    Depthwise const tail{next.batch,   next.sources[0], next.window,
                         next.weights, false,           next.finish};
    return bench().timeTiles(DepthwisePair{head, tail, 0, layer->filters}, most, times);
  }
  if (layer->tail == 0) return bench().timeTiles(flattened(head), most, times);
  ConvPair pair{head, bench().convOf(
                          {layer->batch, head.positions.width, layer->filters, layer->tail, 1, 1})};
  pair.head.finish.target.data = nullptr;
  return bench().timeTiles(flattened(pair), most, times);
}

// For every tile that was timed. `earlyPair` is not seen in a pair by itself.
extern "C" void predict(Costs const* given, double* times) {
  Costs costs = *given;
  costs.earlyPair = 0;
  Device const& device = currentDevice();
  for (auto const& any : bench().timed) {
    *times++ = std::visit([&](auto const& tiling) { return cycles(tiling, device, costs); }, any) /
               kCyclesPerMicrosecond;
  }
}
