// Runs a plan for one execution context.
#pragma once

#include "chain/plan.h"
#include "ops/op.h"

namespace trtsurgeon::chain {

// It makes the plan's streams and events now. Where there is no GPU, it makes none.
std::shared_ptr<Context> newRunner(std::shared_ptr<Plan const> plan);

// Without a context, all steps run on the caller's stream.
void run(std::shared_ptr<Plan const> const& plan, Launch const& launch);

}  // namespace trtsurgeon::chain
