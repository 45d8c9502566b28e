// Inputs: one map per level. Outputs: values, indices and counts, with the levels side by side.
#include "kernels/pyramid_top_k.h"

#include <algorithm>

#include "ops/op.h"

namespace trtsurgeon {
namespace {

class PyramidTopK final : public Op {
  std::vector<int> k_;
  kernels::ScoreRules rules_;

  void declare(AttributeTable& table) override {
    table.add("k", k_, {0, INT32_MAX}, {1, kernels::kMaxLevels});
    table.add("sigmoid", rules_.sigmoid, kFlag);
    table.add("filtered", rules_.filtered, kFlag);
    table.add("threshold", rules_.threshold, kAnyNumber);
  }

  int inputCount() const override { return static_cast<int>(k_.size()); }
  int outputCount() const override { return 3; }
  DataType outputType(int output, std::span<DataType const> inputs) const override {
    return output == 0 ? inputs[0] : DataType::Int32;
  }

  Shapes outputShapes(Shapes const& inputs) const override {
    Extent const batch = inputs[0][0];
    Extent allK = batch.constant(0);
    for (int level = 0; level < inputCount(); ++level) {
      Shape const& map = inputs[level];
      allK = allK + (map[1] * map[2] * map[3]).atMost(k_[level]);
    }
    return {{batch, allK}, {batch, allK}, {batch, batch.constant(inputCount())}};
  }

  bool acceptsLast(Tensors const& tensors) const override {
    Tensor const& last = tensors.back();
    int const output = static_cast<int>(tensors.size()) - 1 - inputCount();
    if (output < 0) return last.isFeatures() && last.isLike(tensors[0]);
    return last.is(output == 0 ? tensors[0].type : DataType::Int32);
  }

  void checkShapes(Tensors const& inputs) const override {
    requireShape(inputs[0], "each level", {-1, -1, -1, -1});
    for (Tensor const& map : inputs) {
      requireShape(map, "each level", {inputs[0].dims[0], -1, -1, -1});
    }
  }

  kernels::PyramidTopK problemOf(Tensors const& inputs) const {
    kernels::Features const first = inputs[0].features();
    kernels::PyramidTopK problem{first.precision, first.layout, first.batch,
                                 inputCount(),    {},           rules_};
    for (int level = 0; level < inputCount(); ++level) {
      Tensor const& map = inputs[level];
      require(std::max(map.volume(1), map.volume(2)) <= INT32_MAX,
              "a level has more than 2^31 - 1 values for each image");
      int const k = std::min<int64_t>(map.volume(1), k_[level]);
      problem.maps[level] = {map.data, map.dim(1), static_cast<int>(map.volume(2)), k};
    }
    return problem;
  }

  size_t workspaceBytes(Tensors const& inputs) const override {
    return kernels::pyramidTopKWorkspace(problemOf(inputs));
  }

  cudaError_t launch(Launch const& launch) const override {
    Tensors const& outputs = launch.outputs;
    return kernels::pyramidTopK(problemOf(launch.inputs),
                                {outputs[0].data, outputs[1].as<int>(), outputs[2].as<int>()},
                                launch.workspace, launch.stream);
  }
};

CatalogEntry const entry(describe<PyramidTopK>("SurgeonPyramidTopK"));

}  // namespace
}  // namespace trtsurgeon
