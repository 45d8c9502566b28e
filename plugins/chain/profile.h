// Times a chain's steps one by one, for `bench --profile`. TensorRT sees only the whole.
#pragma once

#include "chain/call.h"

namespace trtsurgeon::chain {

using StepListener = void (*)(char const* name, float microseconds);

// If this thread has a listener, runs the call for it and returns true. It then waits on the host.
bool profile(Plan const& plan, Call const& call, cudaStream_t stream);

}  // namespace trtsurgeon::chain
