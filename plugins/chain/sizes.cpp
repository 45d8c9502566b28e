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

// A length that is worked out as a number. It is negative where it is not known yet.
struct Number {
  int64_t value;

  Number constant(int64_t other) const { return {other}; }
  Number operator+(Number other) const { return {knows(other) ? value + other.value : -1}; }
  Number operator*(Number other) const { return {knows(other) ? value * other.value : -1}; }
  bool knows(Number other) const { return value >= 0 && other.value >= 0; }
};

Number grown(Number number, Growth const& growth) {
  int64_t const length = number.value;
  if (length < 0) return number;
  int64_t const room = std::min(length, 2 * kLongestSide) + growth.add;
  int64_t const result = room / growth.divisor * growth.factor - growth.crop;
  require(length > 0 && room > 0 && result > 0, "an input is too small for the network's windows");
  require(std::max(length, result) <= kLongestSide, "a map has a side over 32768");
  return {result};
}

Extent grown(Extent length, Growth const& growth) {
  if (growth.add != 0) length = length + growth.add;
  if (growth.divisor != 1) length = length.floorDiv(growth.divisor);
  if (growth.factor != 1) length = length * growth.factor;
  return growth.crop != 0 ? length - growth.crop : length;
}

// The height and the width of each buffer, from the first step that writes it.
template <class Length>
class Follower {
 public:
  using Sides = std::array<Length, 2>;

  Follower(Plan const& plan, std::vector<std::vector<Length>> inputs)
      : inputs_(std::move(inputs)), buffers_(plan.buffers.size()) {
    for (Step const& step : plan.steps) {
      if (!step.target || buffers_[step.target->buffer]) continue;
      buffers_[step.target->buffer] = made(step);
    }
  }

  std::optional<Sides> const& buffer(int index) const { return buffers_[index]; }

  Sides of(View const& view) const {
    Growth const upsampling[2] = {{.factor = 1 << view.shift}, {.factor = 1 << view.shift}};
    return both(*buffers_[view.buffer], upsampling);
  }

  Length pixels(Step const& step) const {
    auto const area = [&](View const& view) { return of(view)[0] * of(view)[1]; };
    Length sum = area(step.sources[0]);
    for (View const& source : std::span(step.sources).subspan(1)) sum = sum + area(source);
    return sum;
  }

  Sides made(Step const& step) const {
    auto const constant = [&](int length) { return inputs_[0][0].constant(length); };
    if (step.as<GlobalPool>()) return {constant(1), constant(1)};
    if (auto const* join = step.as<Join>())
      return {grown(pixels(step), {.divisor = join->width}), constant(join->width)};
    if (auto const* frames = step.as<LoadFrames>()) {
      auto const [height, width] = frames->preparation.image;
      return both({constant(height), constant(width)}, step.growth);
    }
    auto const* const load = step.as<Load>();
    if (!load) return both(of(step.sources[0]), step.growth);
    auto const& shape = inputs_[load->input];
    return both(load->isTokens ? Sides{shape[1], constant(1)} : Sides{shape[2], shape[3]},
                step.growth);
  }

 private:
  static Sides both(Sides const& sides, Growth const (&growth)[2]) {
    return {grown(sides[0], growth[0]), grown(sides[1], growth[1])};
  }

  std::vector<std::vector<Length>> inputs_;
  std::vector<std::optional<Sides>> buffers_;
};

void checkSizes(Step const& step, int index, Follower<Number> const& sizes) {
  constexpr char const* kCure = "; the network does not take this size";
  using Sides = Follower<Number>::Sides;
  auto const meet = [&](Sides const& one, Sides const& other) {
    for (int const axis : {0, 1}) {
      require(!one[axis].knows(other[axis]) || one[axis].value == other[axis].value,
              "maps that are ", one[axis].value, " and ", other[axis].value,
              axis ? " wide" : " high", " meet in step ", index, kCure);
    }
  };
  Sides const made = sizes.made(step);
  meet(sizes.of(*step.target), made);
  if (!step.as<Join>()) {
    auto const alike = std::span(step.sources).subspan(step.as<Attention>() ? 1 : 0);
    for (View const& source : alike) meet(sizes.of(source), sizes.of(alike[0]));
  }
  auto const* const elementwise = step.as<Elementwise>();
  if (step.beside)
    meet(sizes.of(*step.beside), elementwise && elementwise->broadcasts ? Sides{1, 1} : made);
  if (step.as<Table>() || step.as<Join>()) {
    Number const given = sizes.pixels(step);
    Number const wanted = step.as<Table>() ? Number{step.as<Table>()->pixels} : made[0] * made[1];
    require(!given.knows(wanted) || given.value == wanted.value, "step ", index, " takes ",
            wanted.value, " pixels, and gets ", given.value, kCure);
  }
}

void checkInput(Step const& step, Tensor const& input, int64_t batch) {
  auto const* const load = step.as<Load>();
  if (!load) requireFrames(input);
  if (!load || !load->isTokens)
    return requireShape(input, "each input", {batch, load ? load->channels : -1, -1, -1});
  if (input.rank() != 4) return requireShape(input, "tokens", {batch, -1, load->channels});
  requireShape(input, "tokens", {batch, -1, -1, -1});
  require(input.dims[2] < 0 || input.dims[3] < 0 || input.volume(2) == load->channels,
          "the heads of tokens must have ", load->channels, " channels in all");
}

}  // namespace

Sizes sizesOf(Plan const& plan, Tensors const& inputs) {
  Sizes sizes{-1, std::vector<Lengths>(plan.buffers.size())};
  std::vector<std::vector<Number>> shapes(plan.inputs.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    checkInput(plan.steps[plan.inputs[i]], inputs[i], sizes.batch);
    sizes.batch = std::max(sizes.batch, inputs[i].dims[0]);
    for (int64_t const length : inputs[i].dims) shapes[i].push_back({length});
  }
  requireShape(inputs.back(), "the weights", {-1});
  int64_t const weights = 2 * inputs.back().dims[0];
  require(weights < 0 || weights >= plan.weights, "the plan reads ", plan.weights,
          " weights, and has ", weights);

  Follower const follower(plan, shapes);
  for (size_t i = 0; i < plan.buffers.size(); ++i) {
    if (auto const& sides = follower.buffer(i))
      sizes.buffers[i] = {(*sides)[0].value, (*sides)[1].value};
  }
  for (Step const& step : plan.steps) {
    if (step.target) checkSizes(step, &step - plan.steps.data(), follower);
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
  Follower const follower(plan, inputs);
  Shapes shapes;
  for (int const index : plan.outputs) {
    Step const& step = plan.steps[index];
    auto const* const store = step.as<Store>();
    if (!store) {
      shapes.push_back({batch.constant(6)});
    } else if (store->form != Form::Tokens) {
      auto const [height, width] = follower.of(step.sources[0]);
      shapes.push_back({batch, batch.constant(store->channels), height, width});
    } else {
      Shape& shape = shapes.emplace_back(Shape{batch, follower.pixels(step)});
      if (store->heads) shape.push_back(batch.constant(store->heads));
      shape.push_back(batch.constant(store->channels / std::max(store->heads, 1)));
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
