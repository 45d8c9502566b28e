// A chain's plan, read and checked. trtsurgeon/ops/chain/steps.py declares what is stored.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "kernels/letterbox.h"
#include "kernels/steps/steps.h"

namespace trtsurgeon::chain {

namespace steps = kernels::steps;

constexpr int kMostStreams = 8;

struct View {
  int buffer, start, channels;
  int shift;  // of its upsampling

  bool overlaps(View const& other) const {
    return buffer == other.buffer && start < other.start + other.channels &&
           other.start < start + channels;
  }
};

// A step's length along one axis is (its source's + add) / divisor * factor - crop.
struct Growth {
  int add = 0, divisor = 1, factor = 1, crop = 0;
};

struct Load {
  int input, channels;
  std::optional<kernels::Size> margin;  // if it makes blocks
  bool isTokens = false;
};

struct LoadFrames {
  int input, output;
  kernels::Preparation preparation;
  std::optional<kernels::Size> margin;
};

enum class Form { ChannelsLast, PlanarHalf, PlanarFloat, Tokens };

struct Store {
  int output, channels;
  Form form;
  int heads = 0;  // of tokens, if they have an axis for those
};

struct Conv {
  steps::Window window;
  int groups;
  steps::Activation activation, last;
  kernels::Size upscale, crop;
  int weights;
  std::vector<int> tile;
};

struct Depthwise {
  steps::Window window;
  steps::Activation activation, last;
  int weights;
};

struct Elementwise {
  steps::Operation operation;
  bool broadcasts;
  steps::Activation activation;
  std::optional<int> weights;
};

struct Pool {
  steps::Window window;
  steps::Reduction reduction;
  bool padsAreZeros;
  steps::Activation activation;
};

struct GlobalPool {
  steps::Reduction reduction;
};

struct Spp {
  std::vector<int> kernels;
};

struct Resize {
  steps::Interpolation interpolation;
};

struct Attention {
  int heads;
  float scale;
};

struct Norm {
  int channels;
  bool centres;
  float epsilon;
  steps::Activation activation;
  int weights;
};

struct Table {
  steps::Operation operation;
  int pixels, channels, weights;
};

struct Join {
  int width;
};

struct Step {
  int stream;
  std::optional<View> target;
  std::vector<View> sources;   // of one size, but for an attention's queries and in a join
  std::optional<View> beside;  // a residual or a second operand
  Growth growth[2];
  std::variant<Load, LoadFrames, Store, Conv, Depthwise, Elementwise, Pool, GlobalPool, Spp, Resize,
               Attention, Norm, Table, Join>
      kind;

  template <class Kind>
  Kind const* as() const {
    return std::get_if<Kind>(&kind);
  }

  std::vector<View> reads() const {
    std::vector<View> views = sources;
    if (beside) views.push_back(*beside);
    return views;
  }
};

struct Buffer {
  int channels, slot;
  int output = -1;  // whose memory it is, if any
};

struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<std::string> names;    // of the steps
  std::vector<int> inputs, outputs;  // the step of each; the weights are one more input
  int64_t weights = 0;               // how many the steps read

  bool isWhole(View const& view) const { return view.channels == buffers[view.buffer].channels; }
};

// Throws unless every step stays within its buffers, and reads only what was written.
Plan readPlan(std::span<int const> words);

}  // namespace trtsurgeon::chain
