#include "chain/profile.h"

namespace trtsurgeon::chain {
namespace {

// A step reads nothing that it writes, so it can be repeated, which hides the cost of the events.
constexpr int kRepeats = 10;

thread_local StepListener listener = nullptr;

struct Event {
  cudaEvent_t handle;

  Event() { requireSuccess(cudaEventCreate(&handle)); }
  Event(Event const&) = delete;
  ~Event() { cudaEventDestroy(handle); }
};

}  // namespace

bool profile(Plan const& plan, Call const& call, cudaStream_t stream) {
  if (!listener) return false;
  Event const start, end;
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    if (!call.launch(index, {stream, false})) continue;
    requireSuccess(cudaEventRecord(start.handle, stream));
    for (int repeat = 0; repeat < kRepeats; ++repeat) call.launch(index, {stream, false});
    requireSuccess(cudaEventRecord(end.handle, stream));
    requireSuccess(cudaEventSynchronize(end.handle));
    float milliseconds;
    requireSuccess(cudaEventElapsedTime(&milliseconds, start.handle, end.handle));
    listener(plan.names[index].c_str(), 1000 * milliseconds / kRepeats);
  }
  return true;
}

// A null pointer ends it.
extern "C" __attribute__((visibility("default"))) void trtsurgeonProfileSteps(
    StepListener given) noexcept {
  listener = given;
}

}  // namespace trtsurgeon::chain
