#include "chain/sizes.h"

#include <algorithm>
#include <numeric>

#include "ops/frames.h"
#include "ops/require.h"

namespace trtsurgeon::chain {
namespace {

constexpr int64_t kLongestSide = 1 << 15;
constexpr double kMostValues = 0x1p32;  // of one buffer, so that kernels count pixels in 32 bits
constexpr size_t kSlotAlignment = 256;

// One axis of each buffer, from the first step that writes it.
template <class Length, class Grow>
std::vector<std::optional<Length>> followAxis(Plan const& plan, int axis, auto inputLength,
                                              auto constant, Grow grow) {
  std::vector<std::optional<Length>> lengths(plan.buffers.size());
  auto const sourceLength = [&](Step const& step) -> Length {
    if (auto const* load = step.as<Load>()) return inputLength(load->input);
    if (auto const* frames = step.as<LoadFrames>()) {
      return constant(axis == 0 ? frames->preparation.image.height
                                : frames->preparation.image.width);
    }
    return grow(*lengths[step.sources[0].buffer], Growth{.factor = 1 << step.sources[0].shift});
  };
  for (Step const& step : plan.steps) {
    if (!step.target) continue;
    Length const length =
        step.as<GlobalPool>() ? constant(1) : grow(sourceLength(step), step.growth[axis]);
    auto& known = lengths[step.target->buffer];
    if (!known) known = length;
    if constexpr (std::is_integral_v<Length>) {
      auto const meet = [&](int64_t a, int64_t b) {
        require(a < 0 || b < 0 || a == b, "maps that are ", a, " and ", b, axis ? " wide" : " high",
                " meet in step ", &step - plan.steps.data(),
                "; the network does not take this size");
      };
      auto const lengthOf = [&](View const& view) {
        return grow(*lengths[view.buffer], Growth{.factor = 1 << view.shift});
      };
      meet(*known, length);
      for (View const& source : step.sources) meet(lengthOf(source), sourceLength(step));
      auto const* const elementwise = step.as<Elementwise>();
      if (step.beside)
        meet(lengthOf(*step.beside), elementwise && elementwise->broadcasts ? 1 : length);
    }
  }
  return lengths;
}

int64_t grownNumber(int64_t length, Growth const& growth) {
  if (length < 0) return -1;
  int64_t const room = std::min(length, 2 * kLongestSide) + growth.add;
  int64_t const grown = room / growth.divisor * growth.factor - growth.crop;
  require(length > 0 && room > 0 && grown > 0, "an input is too small for the network's windows");
  require(std::max(length, grown) <= kLongestSide, "a map has a side over 32768");
  return grown;
}

Extent grownExtent(Extent length, Growth const& growth) {
  if (growth.add != 0) length = length + growth.add;
  if (growth.divisor != 1) length = length.floorDiv(growth.divisor);
  if (growth.factor != 1) length = length * growth.factor;
  return growth.crop != 0 ? length - growth.crop : length;
}

}  // namespace

Sizes sizesOf(Plan const& plan, Tensors const& inputs) {
  Sizes sizes{-1, std::vector<Lengths>(plan.buffers.size())};
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    auto const* const load = plan.steps[plan.inputs[i]].as<Load>();
    if (!load) requireFrames(inputs[i]);
    requireShape(inputs[i], "each input", {sizes.batch, load ? load->channels : -1, -1, -1});
    sizes.batch = std::max(sizes.batch, inputs[i].dims[0]);
  }
  requireShape(inputs.back(), "the weights", {-1});
  int64_t const weights = 2 * inputs.back().dims[0];
  require(weights < 0 || weights >= plan.weights, "the plan reads ", plan.weights,
          " weights, and has ", weights);

  for (int const axis : {0, 1}) {
    auto const lengths = followAxis<int64_t>(
        plan, axis, [&](int input) { return inputs[input].dims[2 + axis]; }, std::identity(),
        grownNumber);
    for (size_t i = 0; i < lengths.size(); ++i) sizes.buffers[i][axis] = lengths[i].value_or(0);
  }
  for (Step const& step : plan.steps) {
    std::vector<View> views = step.reads();
    if (step.target) views.push_back(*step.target);
    for (View const& view : views) {
      double values = 1.0 * plan.buffers[view.buffer].channels * std::max<int64_t>(sizes.batch, 1);
      for (int64_t const length : sizes.buffers[view.buffer])
        values *= std::max<int64_t>(length, 1) << view.shift;
      require(values <= kMostValues, "a batch of maps holds over 2^32 values; use a smaller batch");
    }
  }
  return sizes;
}

Shapes outputShapesOf(Plan const& plan, Shapes const& inputs) {
  Extent const batch = inputs[0][0];
  auto const along = [&](int axis) {
    return followAxis<Extent>(
        plan, axis, [&](int input) { return inputs[input][2 + axis]; },
        [&](int length) { return batch.constant(length); }, grownExtent);
  };
  auto const heights = along(0), widths = along(1);
  Shapes shapes;
  for (int const index : plan.outputs) {
    Step const& step = plan.steps[index];
    if (auto const* store = step.as<Store>()) {
      int const buffer = step.sources[0].buffer;
      shapes.push_back({batch, batch.constant(store->channels), *heights[buffer], *widths[buffer]});
    } else {
      shapes.push_back({batch.constant(6)});
    }
  }
  return shapes;
}

std::vector<size_t> slotOffsets(Plan const& plan, Sizes const& sizes) {
  std::vector<size_t> offsets(plan.buffers.size() + 1);
  for (size_t i = 0; i < plan.buffers.size(); ++i) {
    Buffer const& buffer = plan.buffers[i];
    if (buffer.output >= 0) continue;
    size_t const bytes = sizes.batch * sizes.buffers[i][0] * sizes.buffers[i][1] * buffer.channels *
                         sizeof(steps::Halves);
    size_t& room = offsets[buffer.slot + 1];
    room = std::max(room, (bytes + kSlotAlignment - 1) / kSlotAlignment * kSlotAlignment);
  }
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  return offsets;
}

}  // namespace trtsurgeon::chain
