// One call of a chain: each step of the plan, bound to memory and launched.
#pragma once

#include <map>

#include "chain/pairs.h"
#include "chain/sizes.h"
#include "kernels/steps/conv.h"
#include "ops/op.h"

namespace trtsurgeon::chain {

using PairTilings = std::map<int, std::variant<steps::PairTiling, steps::DepthwiseTiling>>;

// What calls with the same shapes have in common.
struct Geometry {
  Sizes sizes;
  std::vector<size_t> slotOffsets;
  // By step, and chosen at its first launch.
  std::vector<std::optional<steps::Tiling>> tilings;
  std::optional<PairTilings> pairs;  // by head: those that are faster than their two steps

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
  // False if the step has no tail, or is faster without it; then nothing is launched.
  bool launchPair(int head, Tails const& tails, kernels::Queue queue) const;

 private:
  struct Turn;

  steps::Maps maps(View const& view) const;
  steps::Halves const* weights(int start) const;
  steps::Conv convolution(int step) const;
  steps::Depthwise depthwise(int step) const;
  steps::Tiling const& tiling(int step) const;
  double cycles(int step) const;
  // Calls `use` with a ConvPair or a DepthwisePair.
  void withPair(int head, Tail const& tail, auto use) const;
  PairTilings choosePairs(Tails const& tails) const;

  Plan const& plan_;
  Geometry& geometry_;
  Launch const& launch_;
  std::vector<steps::Halves*> buffers_;
};

}  // namespace trtsurgeon::chain
