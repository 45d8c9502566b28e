#include <algorithm>

#include "ops/nms_settings.h"

namespace trtsurgeon {
namespace {

class GroupedNms final : public NmsOp {
  enum Input { kBoxes, kScores, kGroups };
  int grouped_;

  void declare(AttributeTable& table) override {
    NmsOp::declare(table);
    table.add("grouped", grouped_, kFlag);
  }

  int inputCount() const override { return (grouped_ ? kGroups : kScores) + 1; }

  Shapes outputShapes(Shapes const& inputs) const override {
    Extent const boxes = inputs[kScores][0];
    return {{boxes.atMost(maxOutput_)}, {boxes.constant(1)}};
  }

  bool acceptsLast(Tensors const& tensors) const override {
    return tensors.size() <= kGroups ? tensors.back().isLinearFloats()
                                     : tensors.back().is(DataType::Int32);
  }

  void checkShapes(Tensors const& inputs) const override {
    requireShape(inputs[kBoxes], "the boxes", {-1, 4});
    requireShape(inputs[kScores], "the scores", {inputs[kBoxes].dims[0]});
    if (grouped_) requireShape(inputs[kGroups], "the groups", inputs[kScores].dims);
  }

  kernels::NmsShape shapeOf(Tensor const& scores) const override {
    return {1, 1, scores.dim(0), std::min(scores.dim(0), maxOutput_)};
  }

  cudaError_t launch(Launch const& launch) const override {
    kernels::Nms nms = problem(launch.inputs);
    if (grouped_) nms.groups = launch.inputs[kGroups].as<int>();
    return kernels::nmsIndices(nms, launch.outputs[0].as<int>(), launch.outputs[1].as<int>(),
                               launch.workspace, launch.stream);
  }
};

CatalogEntry const entry(describe<GroupedNms>("SurgeonGroupedNms"));

}  // namespace
}  // namespace trtsurgeon
