#include "chain/call.h"

#include <algorithm>
#include <cstring>

#include "kernels/max_pool.h"
#include "kernels/spp.h"
#include "kernels/steps/tile_costs.h"
#include "ops/frames.h"

namespace trtsurgeon::chain {
namespace {

using kernels::Size;
using steps::Function;
using steps::Maps;

steps::Halves* aligned(void* data) {
  require(reinterpret_cast<uintptr_t>(data) % 16 == 0,
          "weights, workspace and channels-last tensors must start on a multiple of 16 bytes");
  return static_cast<steps::Halves*>(data);
}

steps::Outside outside(Tensor const& tensor, bool isTokens) {
  if (!isTokens) {
    int const packs = (tensor.dim(1) + steps::kPack - 1) / steps::kPack;
    return {tensor.data, tensor.features(), tensor.mapSize(), packs * steps::kPack};
  }
  int const channels = static_cast<int>(tensor.volume(2));
  return {tensor.data,
          {tensor.floats().precision, kernels::Layout::ChannelsLast, tensor.dim(0), channels},
          {tensor.dim(1), 1},
          channels};
}

template <class Problem>
auto tilingAsPlanned(Problem const& problem, std::vector<int> const& words) {
  steps::Tile tile;
  require(words.size() * sizeof(int) == sizeof tile, "the plan's tile is not of this library");
  std::memcpy(&tile, words.data(), sizeof tile);
  auto const tiling = steps::tiling(problem, tile, steps::currentDevice());
  require(tiling.has_value(), "the plan's tile does not suit its convolution");
  return *tiling;
}

}  // namespace

// Launches a step of each kind.
struct Call::Turn {
  Call const& call;
  int index;
  kernels::Queue queue;
  Step const& step = call.plan_.steps[index];
  Launch const& launch = call.launch_;
  int const batch = static_cast<int>(call.geometry_.sizes.batch);
  Maps const target = step.target ? call.maps(*step.target) : Maps{};
  Maps const source = step.sources.empty() ? Maps{} : call.maps(step.sources[0]);
  Maps const beside = step.beside ? call.maps(*step.beside) : Maps{};

  kernels::Features features() const {
    return {kernels::Precision::Half, kernels::Layout::ChannelsLast, batch, source.channels};
  }

  bool isInPlace() const {
    if (auto const* load = step.as<Load>()) return target.data == launch.inputs[load->input].data;
    auto const* const store = step.as<Store>();
    return store && call.plan_.buffers[step.sources[0].buffer].output == store->output;
  }

  void operator()(Load const& load) const {
    steps::Outside const input = outside(launch.inputs[load.input], load.isTokens);
    load.margin ? steps::loadBlocks(target, input, *load.margin, queue)
                : steps::load(target, input, queue);
  }

  void operator()(LoadFrames const& load) const {
    Tensor const& frames = launch.inputs[load.input];
    kernels::Pixels const pixels = load.margin
                                       ? kernels::Pixels{4, target.pitch, target.size, *load.margin}
                                       : kernels::Pixels{8, target.pitch};
    cudaError_t const status = kernels::letterbox(
        letterboxOf(frames, load.preparation, kernels::Precision::Half, pixels), frames.data,
        target.data, launch.outputs[load.output].as<float>(), queue);
    requireSuccess(status);
  }

  void operator()(Store const& store) const {
    Tensor const& output = launch.outputs[store.output];
    if (store.form != Form::ChannelsLast)
      return steps::store(outside(output, store.form == Form::Tokens), source, queue);
    Maps const whole{aligned(output.data), source.channels, source.channels, source.size};
    steps::elementwise({batch, whole, source}, queue);
  }

  void operator()(Conv const&) const {
    steps::convolve(steps::flattened(call.convolution(index)), call.tiling(index), queue);
  }

  void operator()(Depthwise const&) const { steps::depthwise(call.depthwise(index), queue); }

  void operator()(Elementwise const& each) const {
    steps::elementwise({batch, target, source, beside, each.operation, each.broadcasts,
                        each.weights ? call.weights(*each.weights) : nullptr, each.activation},
                       queue);
  }

  void operator()(Pool const& pool) const {
    if (pool.reduction == steps::Reduction::Mean) {
      return steps::depthwise(
          {batch, source, pool.window, nullptr, pool.padsAreZeros, {target, pool.activation}},
          queue);
    }
    auto const along = [&](steps::WindowAxis const& axis, int Size::* side) {
      kernels::PoolAxis pooled{source.size.*side, target.size.*side, axis.kernel, axis.stride, 1};
      (pool.padsAreZeros ? pooled.zerosBefore : pooled.padBefore) = axis.before;
      pooled.zerosAfter = pool.padsAreZeros ? axis.after : 0;
      return pooled;
    };
    bool const isLeaky = pool.activation.function == Function::LeakyRelu;
    requireSuccess(kernels::maxPool({features(),
                                     along(pool.window.y, &Size::height),
                                     along(pool.window.x, &Size::width),
                                     isLeaky ? pool.activation.alpha : 1,
                                     {source.pitch, target.pitch}},
                                    source.data, target.data, queue));
    if (isLeaky || pool.activation.function == Function::Identity) return;
    steps::elementwise(
        {.batch = batch, .target = target, .source = target, .activation = pool.activation}, queue);
  }

  void operator()(GlobalPool const& pool) const {
    steps::globalPool(batch, target, source, pool.reduction, queue);
  }

  void operator()(Spp const& spp) const {
    requireSuccess(kernels::spp({features(),
                                 source.size,
                                 spp.kernels.data(),
                                 static_cast<int>(spp.kernels.size()),
                                 {source.pitch, target.pitch}},
                                source.data, target.data, queue));
  }

  void operator()(Resize const& resize) const {
    steps::resize(batch, target, source, resize.interpolation, queue);
  }

  void operator()(Attention const& attention) const {
    steps::attention({batch, target, source, call.maps(step.sources[1]), call.maps(step.sources[2]),
                      attention.heads, attention.scale},
                     queue);
  }

  void operator()(Norm const& norm) const {
    steps::norm({batch, target, source, norm.channels, norm.centres, norm.epsilon,
                 call.weights(norm.weights), norm.activation},
                queue);
  }

  void operator()(Table const& table) const {
    Maps const rows{const_cast<steps::Halves*>(call.weights(table.weights)), table.channels,
                    table.channels, source.size};
    steps::elementwise({.batch = batch,
                        .target = target,
                        .source = source,
                        .other = rows,
                        .operation = table.operation,
                        .isTable = true},
                       queue);
  }

  void operator()(Join const&) const {
    steps::Join join{batch, target};
    std::ranges::transform(step.sources, join.sources, [&](View const& v) { return call.maps(v); });
    steps::join(join, queue);
  }
};

Call::Call(Plan const& plan, Geometry& geometry, Launch const& launch)
    : plan_(plan), geometry_(geometry), launch_(launch) {
  for (Buffer const& buffer : plan.buffers) {
    void* const own = static_cast<char*>(launch.workspace) + geometry.slotOffsets[buffer.slot];
    buffers_.push_back(aligned(buffer.output < 0 ? own : launch.outputs[buffer.output].data));
  }
  // An input is read in place if it looks like its buffer, with no padding of unknown content.
  for (size_t input = 0; input < plan.inputs.size(); ++input) {
    Step const& step = plan.steps[plan.inputs[input]];
    Tensor const& tensor = launch.inputs[input];
    Buffer const& buffer = plan.buffers[step.target->buffer];
    auto const* const load = step.as<Load>();
    if (!load || load->margin || load->channels != buffer.channels || buffer.output >= 0) continue;
    if (load->isTokens || tensor.format == Format::Hwc8) {
      buffers_[step.target->buffer] = aligned(tensor.data);
    }
  }
}

Maps Call::maps(View const& view) const {
  return {buffers_[view.buffer] + view.start, plan_.buffers[view.buffer].channels, view.channels,
          geometry_.sizes.of(view), view.shift};
}

steps::Halves const* Call::weights(int start) const {
  return aligned(launch_.inputs.back().data) + start;
}

steps::Conv Call::convolution(int index) const {
  Step const& step = plan_.steps[index];
  Conv const& conv = *step.as<Conv>();
  Size const size = geometry_.sizes.of(step.sources[0]);
  auto const& [down, across] = step.growth;
  steps::Conv problem{.batch = static_cast<int>(geometry_.sizes.batch),
                      .window = conv.window,
                      .groups = conv.groups,
                      .positions = {(size.height + down.add) / down.divisor,
                                    (size.width + across.add) / across.divisor},
                      .upscale = conv.upscale,
                      .crop = conv.crop,
                      .weights = weights(conv.weights),
                      .finish = {maps(*step.target), conv.activation,
                                 step.beside ? maps(*step.beside) : Maps{}, conv.last}};
  for (View const& view : step.sources) problem.sources[problem.sourceCount++] = maps(view);
  return problem;
}

steps::Depthwise Call::depthwise(int index) const {
  Step const& step = plan_.steps[index];
  Depthwise const& conv = *step.as<Depthwise>();
  return {.batch = static_cast<int>(geometry_.sizes.batch),
          .source = maps(step.sources[0]),
          .window = conv.window,
          .weights = weights(conv.weights),
          .finish = {maps(*step.target), conv.activation, step.beside ? maps(*step.beside) : Maps{},
                     conv.last}};
}

steps::Tiling const& Call::tiling(int step) const {
  auto& known = geometry_.tilings[step];
  if (known) return *known;
  steps::Conv const conv = steps::flattened(convolution(step));
  auto const& planned = plan_.steps[step].as<Conv>()->tile;
  if (!planned.empty()) return known.emplace(tilingAsPlanned(conv, planned));
  auto const best = steps::likelyTilings(conv, steps::currentDevice(), 1);
  require(!best.empty(), "a convolution is too large for this GPU; build with `--plan tensorrt`");
  return known.emplace(best[0]);
}

double Call::cycles(int step) const {
  return plan_.steps[step].as<Conv>() ? tiling(step).cycles
                                      : steps::cycles(depthwise(step), steps::currentDevice());
}

void Call::withPair(int head, Tail const& tail, auto use) const {
  steps::Conv first = convolution(head);
  if (plan_.steps[tail.step].as<Depthwise>()) {
    return use(
        steps::DepthwisePair{first, depthwise(tail.step), tail.channel, tail.privateChannels});
  }
  if (tail.privateChannels == first.finish.target.channels) first.finish.target.data = nullptr;
  use(steps::flattened(steps::ConvPair{first, convolution(tail.step), tail.channel}));
}

// A tail cannot also be a head, so a pair must save more than the one that it stands in the way of.
// A plan asks for a pair by naming the head's tile, and the same one for a pointwise tail.
PairTilings Call::choosePairs(Tails const& tails) const {
  PairTilings chosen;
  std::vector<double> savings(tails.size());
  for (int head = std::ssize(tails) - 1; head >= 0; --head) {
    if (!tails[head]) continue;
    int const tail = tails[head]->step;
    auto const& planned = plan_.steps[head].as<Conv>()->tile;
    auto const* const pointwise = plan_.steps[tail].as<Conv>();
    if (pointwise && pointwise->tile != planned) continue;
    withPair(head, *tails[head], [&](auto const& pair) {
      if (!planned.empty()) return void(chosen[head] = tilingAsPlanned(pair, planned));
      auto const best = steps::likelyTilings(pair, steps::currentDevice(), 1);
      if (best.empty()) return;
      double const saving = cycles(head) + cycles(tail) - best[0].head.cycles - savings[tail];
      if (saving > 0) savings[head] = saving, chosen[head] = best[0];
    });
  }
  return chosen;
}

bool Call::launchPair(int head, Tails const& tails, kernels::Queue queue) const {
  if (geometry_.sizes.batch == 0) return false;
  if (!geometry_.pairs) geometry_.pairs = choosePairs(tails);
  auto const found = geometry_.pairs->find(head);
  if (found == geometry_.pairs->end()) return false;
  withPair(head, *tails[head], [&]<class Pair>(Pair const& pair) {
    constexpr int kKind = std::is_same_v<Pair, steps::DepthwisePair>;
    steps::convolve(pair, std::get<kKind>(found->second), queue);
  });
  requireSuccess(cudaGetLastError());
  return true;
}

bool Call::launch(int step, kernels::Queue queue) const {
  Turn const turn{*this, step, queue};
  // An empty batch still has a placement.
  if (turn.batch == 0 ? !turn.step.as<LoadFrames>() : turn.isInPlace()) return false;
  std::visit(turn, turn.step.kind);
  requireSuccess(cudaGetLastError());
  return true;
}

}  // namespace trtsurgeon::chain
