// The attributes of the ops that assign boxes to pyramid levels.
#pragma once

#include <algorithm>

#include "kernels/levels.h"
#include "ops/attributes.h"

namespace trtsurgeon {

class LevelAttributes {
 public:
  void declare(AttributeTable& table) {
    table.add("least_areas", least_, kAnyNumber, {1, kernels::kMaxLevels});
    table.add("most_areas", most_, kAnyNumber, {1, kernels::kMaxLevels});
    table.add("pixel_offset", rule_.pixelOffset, kFinite);
    table.add("flipped_is_empty", rule_.flippedIsEmpty, kFlag);
    table.add("other_level", rule_.otherLevel, {-1, kernels::kMaxLevels - 1});
  }

  void check() const {
    require(most_.size() == least_.size() && rule_.otherLevel < count(),
            "least_areas, most_areas and other_level must describe the same levels");
  }

  int count() const { return static_cast<int>(least_.size()); }

  kernels::LevelRule rule() const {
    kernels::LevelRule rule = rule_;
    rule.count = count();
    std::ranges::copy(least_, rule.leastArea);
    std::ranges::copy(most_, rule.mostArea);
    return rule;
  }

 private:
  std::vector<float> least_, most_;
  kernels::LevelRule rule_{};
};

}  // namespace trtsurgeon
