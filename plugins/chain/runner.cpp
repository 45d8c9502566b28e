#include "chain/runner.h"

#include <algorithm>
#include <map>
#include <utility>

#include "chain/call.h"
#include "chain/order.h"
#include "chain/profile.h"

namespace trtsurgeon::chain {
namespace {

constexpr size_t kMostGeometries = 64;

class Runner final : public Context {
 public:
  explicit Runner(std::shared_ptr<Plan const> plan)
      : plan_(std::move(plan)), waits_(waitsOf(*plan_)), tails_(tailsOf(*plan_, waits_)) {}
  Runner(Runner const&) = delete;

  ~Runner() override {
    for (auto const& [_, event] : events_) cudaEventDestroy(event);
    for (auto const& [_, stream] : streams_) cudaStreamDestroy(stream);
  }

  void branchOut() {
    if (!steps::currentDevice().runsSteps) return;
    std::array<bool, kMostStreams> isUsed{true};
    std::vector<int> awaited;
    for (size_t index = 0; index < waits_.size(); ++index) {
      int const stream = plan_->steps[index].stream;
      if (!std::exchange(isUsed[stream], true) && waits_[index].empty()) waits_[index] = {kStart};
      awaited.insert(awaited.end(), waits_[index].begin(), waits_[index].end());
    }
    for (int stream = 1; stream < kMostStreams; ++stream) {
      if (!isUsed[stream]) continue;
      cudaStream_t made;
      requireSuccess(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking));
      streams_[stream] = made;
      awaited.push_back(endOf(stream));
    }
    for (int const key : awaited) {
      if (events_.contains(key)) continue;
      cudaEvent_t made;
      requireSuccess(cudaEventCreateWithFlags(&made, cudaEventDisableTiming));
      events_[key] = made;
    }
  }

  void run(Launch const& launch) {
    steps::Device const& device = steps::currentDevice();
    require(device.runsSteps,
            "it needs a GPU of compute capability 8.0 or more, and a library compiled for that; "
            "build with `--plan tensorrt`");
    Call const call(*plan_, geometryOf(launch.inputs), launch);
    if (profile(*plan_, call, launch.stream)) return;
    // A stream's first kernel starts only once the op's inputs are ready, weights included.
    std::array<bool, kMostStreams> followsOurs{};
    std::vector<bool> ranOurs, ranAsTail(plan_->steps.size());
    record(kStart, launch.stream);
    for (int index = 0; index < std::ssize(plan_->steps); ++index) {
      int const lane = streams_.empty() ? 0 : plan_->steps[index].stream;
      cudaStream_t const stream = lane == 0 ? launch.stream : streams_.at(lane);
      if (!streams_.empty()) {
        for (int const other : waits_[index]) {
          requireSuccess(cudaStreamWaitEvent(stream, events_.at(other)));
          followsOurs[lane] |= other != kStart && ranOurs[other];
        }
      }
      if (!ranAsTail[index]) {
        kernels::Queue const queue{stream, device.startsEarly && followsOurs[lane]};
        bool const isPair = call.launchPair(index, tails_, queue);
        if (isPair) ranAsTail[tails_[index]->step] = true;
        followsOurs[lane] |= isPair || call.launch(index, queue);
      }
      ranOurs.push_back(followsOurs[lane]);
      record(index, stream);
    }
    for (auto const& [lane, stream] : streams_) {
      record(endOf(lane), stream);
      requireSuccess(cudaStreamWaitEvent(launch.stream, events_.at(endOf(lane))));
    }
  }

 private:
  // Events mark the end of a step, the start of a call, or the end of a stream.
  static constexpr int kStart = -1;
  static int endOf(int stream) { return kStart - stream; }

  void record(int key, cudaStream_t stream) const {
    auto const found = events_.find(key);
    if (found != events_.end()) requireSuccess(cudaEventRecord(found->second, stream));
  }

  Geometry& geometryOf(Tensors const& inputs) {
    std::vector<int64_t> key;
    for (size_t input = 0; input < plan_->inputs.size(); ++input) {
      // The size of the frames changes no map's.
      auto const& dims = inputs[input].dims;
      bool const isMap = plan_->steps[plan_->inputs[input]].as<Load>();
      key.insert(key.end(), dims.begin(), isMap ? dims.end() : dims.begin() + 1);
    }
    if (geometries_.size() == kMostGeometries && !geometries_.contains(key)) geometries_.clear();
    return geometries_.try_emplace(key, *plan_, inputs).first->second;
  }

  std::shared_ptr<Plan const> plan_;
  std::vector<std::vector<int>> waits_;
  Tails tails_;
  std::map<int, cudaStream_t> streams_;
  std::map<int, cudaEvent_t> events_;
  std::map<std::vector<int64_t>, Geometry> geometries_;
};

}  // namespace

std::shared_ptr<Context> newRunner(std::shared_ptr<Plan const> plan) {
  auto const runner = std::make_shared<Runner>(std::move(plan));
  runner->branchOut();
  return runner;
}

void run(std::shared_ptr<Plan const> const& plan, Launch const& launch) {
  launch.context ? static_cast<Runner*>(launch.context)->run(launch) : Runner(plan).run(launch);
}

}  // namespace trtsurgeon::chain
