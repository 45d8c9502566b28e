#include "chain/order.h"

#include <algorithm>
#include <array>

namespace trtsurgeon::chain {

std::vector<std::vector<int>> waitsOf(Plan const& plan) {
  struct Use {
    int step;
    View view;
    bool writes;
  };
  using Progress = std::array<int, kMostStreams>;  // on each stream, the steps before this are done
  std::vector<std::vector<Use>> uses(plan.buffers.size());  // by slot
  std::vector<Progress> afterStep;
  std::array<Progress, kMostStreams> ofStream{};
  std::vector<std::vector<int>> waits;

  for (Step const& step : plan.steps) {
    int const index = static_cast<int>(waits.size());
    Progress needed{};
    auto const touch = [&](View const& view, bool writes) {
      auto& earlier = uses[plan.buffers[view.buffer].slot];
      for (Use const& use : earlier) {
        bool const clashes =
            writes ? use.view.buffer != view.buffer : use.writes && use.view.overlaps(view);
        int& most = needed[plan.steps[use.step].stream];
        if (clashes) most = std::max(most, use.step + 1);
      }
      earlier.push_back({index, view, writes});
    };
    for (View const& view : step.reads()) touch(view, false);
    if (step.target) touch(*step.target, true);

    Progress& done = ofStream[step.stream];
    auto& own = waits.emplace_back();
    std::ranges::sort(needed, std::greater());
    for (int const end : needed) {
      if (end == 0 || done[plan.steps[end - 1].stream] >= end) continue;
      own.push_back(end - 1);
      std::ranges::transform(done, afterStep[end - 1], done.begin(), std::ranges::max);
    }
    done[step.stream] = index + 1;
    afterStep.push_back(done);
  }
  return waits;
}

}  // namespace trtsurgeon::chain
