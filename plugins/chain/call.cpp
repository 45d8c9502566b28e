#include "chain/call.h"

#include <cstring>

#include "kernels/max_pool.h"
#include "kernels/spp.h"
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

steps::Outside outside(Tensor const& tensor) {
  return {tensor.data, tensor.features(), tensor.mapSize()};
}

// A plan's tile starts with the number of pixels that it is meant for; with 0 it is insisted on.
steps::Tiling chooseTiling(steps::Conv const& conv, std::vector<int> const& wish) {
  steps::Device const& device = steps::currentDevice();
  int64_t const pixels = int64_t{conv.batch} * conv.positions.height * conv.positions.width;
  steps::Tile tile;
  if (wish.size() == 1 + sizeof tile / sizeof(int) && (wish[0] == 0 || wish[0] == pixels)) {
    std::memcpy(&tile, &wish[1], sizeof tile);
    if (auto const tiling = steps::tiling(conv, tile, device)) return *tiling;
  }
  require(wish.empty() || wish[0] != 0, "the plan's tile does not suit its convolution");
  auto const best = steps::likelyTilings(conv, device, 1);
  require(!best.empty(), "a convolution is too large for this GPU; build with `--plan tensorrt`");
  return best[0];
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

  steps::Halves const* weights(int start) const {
    return aligned(launch.inputs.back().data) + start;
  }

  kernels::Features features() const {
    return {kernels::Precision::Half, kernels::Layout::ChannelsLast, batch, source.channels};
  }

  bool isInPlace() const {
    if (auto const* load = step.as<Load>()) return target.data == launch.inputs[load->input].data;
    auto const* const store = step.as<Store>();
    return store && call.plan_.buffers[step.sources[0].buffer].output == store->output;
  }

  void operator()(Load const& load) const {
    steps::Outside const input = outside(launch.inputs[load.input]);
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
    if (store.form != Form::ChannelsLast) return steps::store(outside(output), source, queue);
    Maps const whole{aligned(output.data), source.channels, source.channels, source.size};
    steps::elementwise({batch, whole, source}, queue);
  }

  void operator()(Conv const& conv) const {
    auto const positions = [&](int axis, int length) {
      return (length + step.growth[axis].add) / step.growth[axis].divisor;
    };
    steps::Conv problem{batch,
                        0,
                        {},
                        conv.window,
                        conv.groups,
                        {positions(0, source.size.height), positions(1, source.size.width)},
                        conv.upscale,
                        conv.crop,
                        weights(conv.weights),
                        {target, conv.activation, beside, conv.last}};
    for (View const& view : step.sources) problem.sources[problem.sourceCount++] = call.maps(view);
    problem = steps::flattened(problem);
    auto& tiling = call.geometry_.tilings[index];
    if (!tiling) tiling = chooseTiling(problem, conv.tile);
    steps::convolve(problem, *tiling, queue);
  }

  void operator()(Depthwise const& conv) const {
    steps::depthwise({batch,
                      source,
                      conv.window,
                      weights(conv.weights),
                      false,
                      {target, conv.activation, beside, conv.last}},
                     queue);
  }

  void operator()(Elementwise const& each) const {
    steps::elementwise({batch, target, source, beside, each.operation, each.broadcasts,
                        each.weights ? weights(*each.weights) : nullptr, each.activation},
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
    if (tensor.format == Format::Hwc8 && tensor.dims[1] == buffer.channels && buffer.output < 0) {
      buffers_[step.target->buffer] = aligned(tensor.data);
    }
  }
}

Maps Call::maps(View const& view) const {
  return {buffers_[view.buffer] + view.start, plan_.buffers[view.buffer].channels, view.channels,
          geometry_.sizes.of(view), view.shift};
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
