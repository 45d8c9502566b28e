#include "chain/plan.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/spp.h"
#include "ops/require.h"

namespace trtsurgeon::chain {
namespace {

constexpr int kPlanVersion = 1;
constexpr int kMostSteps = 4096;
constexpr int kMostChannels = 1 << 15;
constexpr int kMostHeadChannels = 128;
constexpr int kLargestWindow = 64;
constexpr int kLargestPad = 1 << 12;
constexpr int kLargestUpsampling = 16;
constexpr int kLargestImage = 1 << 14;
constexpr int kBlockChannels = 4;
constexpr int kLongestTile = 64;
constexpr int kMostTokens = 1 << 15;

using kernels::Size;
using steps::kPack;

class PlanReader {
 public:
  explicit PlanReader(std::span<int const> words) : rest_(words) {}

  Plan read() && {
    int const version = word();
    require(version == kPlanVersion, "attribute plan has version ", version,
            "; load the library that built this engine");
    plan_.buffers.resize(number("the number of buffers", 1, kMostSteps));
    for (Buffer& buffer : plan_.buffers) {
      buffer.channels = packs("a buffer's channels", kPack, kMostChannels);
      buffer.slot = number("a slot", 0, std::ssize(plan_.buffers) - 1);
      written_.emplace_back(buffer.channels / kPack, false);
    }
    holders_.assign(plan_.buffers.size(), -1);
    for (int count = number("the number of steps", 1, kMostSteps); count > 0; --count) {
      step_ = {number("a stream", 0, kMostStreams - 1)};
      readKind();
      followMemory();
      plan_.names.push_back(text());
      plan_.steps.push_back(step_);
    }
    check(rest_.empty(), "words follow the last step");
    check(!plan_.outputs.empty(), "it has no output");
    return std::move(plan_);
  }

 private:
  std::span<int const> rest_;
  Plan plan_;
  Step step_;
  std::vector<std::vector<bool>> written_;  // each pack of each buffer
  std::vector<int> holders_;                // the buffer in each slot

  template <class... Parts>
  void check(bool holds, Parts const&... parts) const {
    require(holds, "attribute plan is damaged at step ", plan_.steps.size(), ": ", parts...);
  }

  int word() {
    check(!rest_.empty(), "it is cut short");
    int const value = rest_.front();
    rest_ = rest_.subspan(1);
    return value;
  }

  int number(char const* what, int64_t least, int64_t most) {
    int const value = word();
    check(value >= least && value <= most, what, " is ", value, ", outside ", least, " to ", most);
    return value;
  }

  int packs(char const* what, int least, int most) {
    int const value = number(what, least, most);
    check(value % kPack == 0, what, " is ", value, ", no multiple of ", kPack);
    return value;
  }

  bool flag() { return number("a flag", 0, 1); }

  std::string text() {
    std::string bytes(number("a name's length", 0, std::ssize(rest_)), 0);
    for (char& byte : bytes) byte = static_cast<char>(number("a name's byte", 0, 255));
    return bytes;
  }

  float real() {
    float const value = std::bit_cast<float>(word());
    check(!std::isnan(value), "a number is NaN");
    return value;
  }

  template <class Enum>
  Enum choice(char const* what, Enum last) {
    return static_cast<Enum>(number(what, 0, static_cast<int>(last)));
  }

  Size pair(char const* what, int least, int most) {
    return {number(what, least, most), number(what, least, most)};
  }

  View view(int largestUpsampling = 1) {
    int const buffer = number("a buffer", 0, std::ssize(plan_.buffers) - 1);
    int const whole = plan_.buffers[buffer].channels, start = packs("a view's start", 0, whole);
    int const channels = packs("a view's channels", kPack, whole - start);
    unsigned const upsampling = number("an upsampling", 1, largestUpsampling);
    check(std::has_single_bit(upsampling), "an upsampling is no power of two");
    return {buffer, start, channels, std::countr_zero(upsampling)};
  }

  int source(int largestUpsampling = 1) {
    return step_.sources.emplace_back(view(largestUpsampling)).channels;
  }

  void requireChannels(int64_t channels) const {
    check(channels == step_.target->channels, "it makes ", channels, " channels for a target of ",
          step_.target->channels);
  }

  void beside() {
    if (!flag()) return;
    step_.beside = view(kLargestUpsampling);
    requireChannels(step_.beside->channels);
  }

  steps::Activation activation() {
    return {choice("a function", steps::Function::Tanh), real(), real()};
  }

  steps::Window window() {
    Size const kernel = pair("a kernel", 1, kLargestWindow),
               stride = pair("a stride", 1, kLargestWindow);
    Size const dilation = pair("a dilation", 1, kLargestWindow);
    Size const before = pair("a pad", 0, kLargestPad), after = pair("a pad", 0, kLargestPad);
    auto const along = [&](int Size::* side, Growth& growth) {
      int const reach = (kernel.*side - 1) * dilation.*side + 1;
      growth = {before.*side + after.*side - reach + stride.*side, stride.*side};
      return steps::WindowAxis{kernel.*side, stride.*side, dilation.*side, before.*side,
                               after.*side};
    };
    return {along(&Size::height, step_.growth[0]), along(&Size::width, step_.growth[1])};
  }

  int weights(int64_t count) {
    int const start = packs("the start of its weights", 0, INT32_MAX);
    check(start + count <= INT32_MAX, "its weights end beyond 2^31");
    plan_.weights = std::max(plan_.weights, start + count);
    return start;
  }

  int next(std::vector<int>& steps, char const* what) {
    steps.push_back(static_cast<int>(plan_.steps.size()));
    return number(what, std::ssize(steps) - 1, std::ssize(steps) - 1);
  }

  std::optional<Size> blocks(int channels) {
    bool const makesBlocks = flag();
    int const most = makesBlocks ? kLargestPad : 0;
    Size const before = pair("a pad", 0, most), after = pair("a pad", 0, most);
    check(!makesBlocks || channels <= kBlockChannels, "blocks cannot hold ", channels, " channels");
    if (!makesBlocks) return {};
    requireChannels(4 * kBlockChannels);
    step_.growth[0] = {before.height + after.height, 2};
    step_.growth[1] = {before.width + after.width, 2};
    return before;
  }

  Load load() {
    int const input = next(plan_.inputs, "an input");
    int const channels = number("an input's channels", 1, step_.target->channels);
    return {input, channels, blocks(channels)};
  }

  Load loadTokens() {
    return {next(plan_.inputs, "an input"),
            number("an input's channels", 1, step_.target->channels), std::nullopt, true};
  }

  LoadFrames loadFrames() {
    LoadFrames load{next(plan_.inputs, "an input"), next(plan_.outputs, "an output")};
    kernels::Preparation& how = load.preparation;
    how = {pair("an image's side", 1, kLargestImage), choice("a fit", kernels::kStretch),
           number("a fill", 0, 255), flag()};
    for (auto* const values : {how.mean, how.deviation}) {
      std::generate_n(values, number("a colour's channels", 3, 3), [&] { return real(); });
    }
    check(std::ranges::count(how.deviation, 0.f) == 0, "a deviation is 0");
    load.margin = blocks(3);
    if (!load.margin) requireChannels(kPack);
    return load;
  }

  Store store(bool isTokens) {
    int const channels = source();
    Store store{next(plan_.outputs, "an output"),
                number("an output's channels", channels - kPack + 1, channels),
                isTokens ? Form::Tokens : choice("a form", Form::PlanarFloat)};
    if (isTokens && flag()) {
      store.heads = number("the number of heads", 1, store.channels);
      check(store.channels % store.heads == 0, store.channels, " channels do not suit ",
            store.heads, " heads");
    }
    bool const liesAlike = isTokens ? store.channels == channels : store.form == Form::ChannelsLast;
    if (liesAlike && plan_.isWhole(step_.sources[0]))
      plan_.buffers[step_.sources[0].buffer].output = store.output;
    return store;
  }

  Conv conv() {
    int channels = 0;
    for (int count = number("the number of sources", 1, steps::kMostSources); count > 0; --count) {
      channels += source(kLargestUpsampling);
    }
    Conv conv{window(), number("the number of groups", 1, kMostChannels), activation()};
    beside();
    conv.last = activation();
    conv.upscale = pair("an upscale", 1, conv.groups == 1 ? kLargestWindow : 1);
    conv.crop = pair("a crop", 0, kLargestPad);
    Size const after = pair("a crop", 0, kLargestPad);
    step_.growth[0].factor = conv.upscale.height,
    step_.growth[0].crop = conv.crop.height + after.height;
    step_.growth[1].factor = conv.upscale.width,
    step_.growth[1].crop = conv.crop.width + after.width;

    int const filters = step_.target->channels, unit = conv.groups * kPack;
    check(channels % unit == 0 && filters % unit == 0, "its groups are not whole packs");
    auto const padded = [&](int64_t count) { return (count / conv.groups + 15) / 16 * 16; };
    int64_t const parts = conv.groups * conv.upscale.height * conv.upscale.width;
    int64_t const taps = conv.window.y.kernel * conv.window.x.kernel;
    conv.weights = weights(parts * padded(filters) * (padded(channels) * taps + 1));
    conv.tile.resize(number("a tile's length", 0, kLongestTile));
    std::ranges::generate(conv.tile, [&] { return word(); });
    return conv;
  }

  Depthwise depthwise() {
    int const channels = source(kLargestUpsampling);
    requireChannels(channels);
    Depthwise step{window(), activation()};
    beside();
    step.last = activation();
    step.weights = weights(channels * (step.window.y.kernel * step.window.x.kernel + 1));
    return step;
  }

  Elementwise elementwise() {
    requireChannels(source(kLargestUpsampling));
    beside();
    Elementwise step{choice("an operation", steps::Operation::Mul), flag(), activation()};
    if (flag()) step.weights = weights(2 * step_.target->channels);
    return step;
  }

  Pool pool() {
    requireChannels(source());
    Pool const pool{window(), choice("a reduction", steps::Reduction::Mean), flag(), activation()};
    for (auto const& axis : {pool.window.y, pool.window.x}) {
      check(axis.dilation == 1, "a pool is dilated");
      check(pool.padsAreZeros || std::max(axis.before, axis.after) < axis.kernel,
            "a pool's window can lie wholly in its pads");
    }
    return pool;
  }

  GlobalPool globalPool() {
    requireChannels(source());
    return {choice("a reduction", steps::Reduction::Mean)};
  }

  Spp spp() {
    int const channels = source();
    Spp spp{std::vector<int>(number("the number of pools", 1, kernels::kMaxSppPools))};
    for (int& side : spp.kernels) {
      side = number("a pool's side", 1, kernels::kMaxSppKernel);
      check(side % 2 == 1, "a pool's side is even");
    }
    requireChannels(channels * std::ssize(spp.kernels));
    return spp;
  }

  Resize resize() {
    requireChannels(source());
    for (Growth& growth : step_.growth) growth.factor = number("a factor", 1, kLargestWindow);
    return {choice("an interpolation", steps::Interpolation::AlignCorners)};
  }

  Attention attention() {
    int const queries = source(), keys = source(), values = source();
    requireChannels(values);
    Attention const step{number("the number of heads", 1, kMostChannels), real()};
    check(queries == keys, "queries and keys differ in their channels");
    for (int const channels : {keys, values}) {
      check(channels % (step.heads * kPack) == 0 && channels / step.heads <= kMostHeadChannels,
            channels, " channels do not suit ", step.heads, " heads");
    }
    return step;
  }

  Norm norm() {
    int const width = source();
    requireChannels(width);
    return {number("a norm's channels", 1, width), flag(), real(), activation(),
            weights(2 * width)};
  }

  Table table() {
    requireChannels(source());
    Table table{choice("an operation", steps::Operation::Mul),
                number("a table's pixels", 1, kMostTokens),
                flag() ? kPack : step_.target->channels};
    table.weights = weights(int64_t{table.pixels} * table.channels);
    return table;
  }

  Join join() {
    for (int count = number("the number of sources", 1, steps::kMostSources); count > 0; --count) {
      requireChannels(source());
    }
    return {number("a width", 1, kMostTokens)};
  }

  void readKind() {
    constexpr int kStore = 2, kStoreTokens = 15;
    int const kind = number("a step's kind", 0, kStoreTokens);
    if (kind != kStore && kind != kStoreTokens) step_.target = view();
    switch (kind) {
      case 0: step_.kind = load(); break;
      case 1: step_.kind = loadFrames(); break;
      case 3: step_.kind = conv(); break;
      case 4: step_.kind = depthwise(); break;
      case 5: step_.kind = elementwise(); break;
      case 6: step_.kind = pool(); break;
      case 7: step_.kind = globalPool(); break;
      case 8: step_.kind = spp(); break;
      case 9: step_.kind = resize(); break;
      case 10: step_.kind = attention(); break;
      case 11: step_.kind = norm(); break;
      case 12: step_.kind = table(); break;
      case 13: step_.kind = join(); break;
      case 14: step_.kind = loadTokens(); break;
      default: step_.kind = store(kind == kStoreTokens);
    }
  }

  auto writtenPacks(View const& view) {
    auto const first = written_[view.buffer].begin() + view.start / kPack;
    return std::pair{first, first + view.channels / kPack};
  }

  void followMemory() {
    std::vector<View> touched = step_.reads();
    for (View const& view : touched) {
      auto const [first, last] = writtenPacks(view);
      check(std::count(first, last, false) == 0, "it reads channels that nothing wrote");
    }
    if (auto const& target = step_.target) {
      auto const& whole = written_[target->buffer];
      if (std::ranges::count(whole, true) == 0)
        holders_[plan_.buffers[target->buffer].slot] = target->buffer;
      auto const [first, last] = writtenPacks(*target);
      check(std::count(first, last, true) == 0, "it writes channels a second time");
      std::fill(first, last, true);
      touched.push_back(*target);
    }
    for (View const& view : touched) {
      check(holders_[plan_.buffers[view.buffer].slot] == view.buffer, "buffer ", view.buffer,
            " has lost its slot to another");
    }
  }
};

}  // namespace

Plan readPlan(std::span<int const> words) { return PlanReader(words).read(); }

}  // namespace trtsurgeon::chain
