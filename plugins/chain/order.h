// Who waits for whom among a plan's streams. It follows from what the steps touch, so no plan can
// make them race.
#pragma once

#include "chain/plan.h"

namespace trtsurgeon::chain {

// For each step, the steps on other streams that it waits for; none that it is behind already.
std::vector<std::vector<int>> waitsOf(Plan const& plan);

}  // namespace trtsurgeon::chain
