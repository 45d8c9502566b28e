// One call of a chain: each step of the plan, bound to memory and launched.
#pragma once

#include "chain/sizes.h"
#include "kernels/steps/conv.h"
#include "ops/op.h"

namespace trtsurgeon::chain {

// What calls with the same shapes have in common.
struct Geometry {
  Sizes sizes;
  std::vector<size_t> slotOffsets;
  std::vector<std::optional<steps::Tiling>> tilings;  // by step, chosen at its first launch

  Geometry(Plan const& plan, Tensors const& inputs)
      : sizes(sizesOf(plan, inputs)),
        slotOffsets(chain::slotOffsets(plan, sizes)),
        tilings(plan.steps.size()) {}
};

class Call {
 public:
  Call(Plan const& plan, Geometry& geometry, Launch const& launch);

  // False if the step needs no kernel.
  bool launch(int step, kernels::Queue queue) const;

 private:
  struct Turn;

  steps::Maps maps(View const& view) const;

  Plan const& plan_;
  Geometry& geometry_;
  Launch const& launch_;
  std::vector<steps::Halves*> buffers_;
};

}  // namespace trtsurgeon::chain
