// Pointwise convolutions that could run in the launch of the convolution before them. Whether they
// do depends on the sizes and the card.
#pragma once

#include "chain/plan.h"

namespace trtsurgeon::chain {

struct Tail {
  int step;
  int channel;        // where the head's result starts among the tail's channels
  bool isOnlyReader;  // of the head's result
};

// By the step that would be the head. `waits` are those of order.h.
std::vector<std::optional<Tail>> tailsOf(Plan const& plan,
                                         std::vector<std::vector<int>> const& waits);

}  // namespace trtsurgeon::chain
