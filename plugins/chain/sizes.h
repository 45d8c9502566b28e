// What follows from a plan and the shapes of its inputs: the size of each map, and its memory.
#pragma once

#include <array>

#include "chain/plan.h"
#include "ops/extent.h"
#include "ops/tensor.h"

namespace trtsurgeon::chain {

using Lengths = std::array<int64_t, 2>;  // height and width; -1 where not known yet

struct Sizes {
  int64_t batch;
  std::vector<Lengths> buffers;

  kernels::Size of(View const& view) const {
    auto const [height, width] = buffers[view.buffer];
    return {static_cast<int>(height << view.shift), static_cast<int>(width << view.shift)};
  }
};

// Throws if a map would be empty or too large, or if maps that meet in a step differ in size.
Sizes sizesOf(Plan const& plan, Tensors const& inputs);
Shapes outputShapesOf(Plan const& plan, Shapes const& inputs);

// Where each slot starts in the workspace, and then where the last one ends.
std::vector<size_t> slotOffsets(Plan const& plan, Sizes const& sizes);

}  // namespace trtsurgeon::chain
