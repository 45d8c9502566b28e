#include "chain/pairs.h"

#include <algorithm>
#include <array>

namespace trtsurgeon::chain {
namespace {

bool isPlainConv(Step const& step) {
  auto const* const conv = step.as<Conv>();
  return conv && conv->groups == 1 && std::ranges::all_of(step.growth, [](Growth const& growth) {
           return growth.factor == 1 && growth.crop == 0;
         });
}

// Where `step` reads all of `made`, if it does so once, and as a source at its own size.
std::optional<int> channelOf(View const& made, Step const& step) {
  if (std::ranges::count_if(step.reads(), [&](View const& v) { return v.overlaps(made); }) != 1)
    return {};
  int before = 0;
  for (View const& source : step.sources) {
    int const start = made.start - source.start;
    bool const holds =
        source.overlaps(made) && start >= 0 && start + made.channels <= source.channels;
    if (holds && source.shift == 0) return before + start;
    before += source.channels;
  }
  return {};
}

// Where the one source of `step` starts in `made`, if it lies within that and is read at its size.
std::optional<int> partOf(View const& made, Step const& step) {
  View const& source = step.sources[0];
  int const start = source.start - made.start;
  bool const isWithin =
      source.overlaps(made) && start >= 0 && start + source.channels <= made.channels;
  return isWithin && source.shift == 0 ? std::optional(start) : std::nullopt;
}

std::optional<Tail> tailOf(Plan const& plan, Step const& head, int index) {
  Step const& tail = plan.steps[index];
  bool const isPointwise = isPlainConv(tail) && tail.as<Conv>()->window.isPointwise();
  if (!isPlainConv(head) || !(isPointwise || tail.as<Depthwise>())) return {};
  View const& made = *head.target;
  auto const channel = isPointwise ? channelOf(made, tail) : partOf(made, tail);
  if (!channel) return {};
  // One block writes the tail's result while others are still at the head.
  std::vector<View> used = head.reads();
  used.push_back(made);
  int const target = tail.target->buffer;
  for (View const& view : used) {
    if (view.buffer != target && plan.buffers[view.buffer].slot == plan.buffers[target].slot)
      return {};
  }
  int privateChannels = made.channels;
  for (Step const& step : plan.steps) {
    for (View const& view : step.reads()) {
      if (&step != &tail && view.overlaps(made))
        privateChannels = std::clamp(view.start - made.start, 0, privateChannels);
    }
  }
  return Tail{index, *channel, privateChannels};
}

}  // namespace

Tails tailsOf(Plan const& plan, std::vector<std::vector<int>> const& waits) {
  Tails tails(plan.steps.size());
  std::array<std::optional<int>, kMostStreams> latest;
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    auto& head = latest[plan.steps[index].stream];
    if (head && waits[index].empty()) tails[*head] = tailOf(plan, plan.steps[*head], index);
    head = index;
  }
  return tails;
}

}  // namespace trtsurgeon::chain
