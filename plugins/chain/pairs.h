// Pointwise and depthwise convolutions that could run in the launch of the convolution before them.
// Whether they do depends on the sizes and the card.
#pragma once

#include "chain/plan.h"

namespace trtsurgeon::chain {

struct Tail {
  int step;
  int channel;          // as a ConvPair or a DepthwisePair has it
  int privateChannels;  // so many of the head's first channels have no other reader
};

using Tails = std::vector<std::optional<Tail>>;  // by the step that would be the head

// `waits` are those of order.h.
Tails tailsOf(Plan const& plan, std::vector<std::vector<int>> const& waits);

}  // namespace trtsurgeon::chain
