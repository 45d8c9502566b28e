#include <algorithm>

#include "ops/nms_settings.h"

namespace trtsurgeon {
namespace {

class Nms final : public NmsOp {
  enum Input { kBoxes, kScores, kMaxOutput, kIouThreshold, kScoreThreshold };
  int runtimeSettings_;

  void declare(AttributeTable& table) override {
    NmsOp::declare(table);
    table.add("runtime_settings", runtimeSettings_, kFlag);
  }

  int inputCount() const override { return (runtimeSettings_ ? kScoreThreshold : kScores) + 1; }

  Shapes outputShapes(Shapes const& inputs) const override {
    Shape const& scores = inputs[kScores];
    Extent const rows = scores[0] * scores[1] * scores[2].atMost(maxOutput_);
    return {{rows, rows.constant(3)}, {rows.constant(1)}};
  }

  bool acceptsLast(Tensors const& tensors) const override {
    int const position = static_cast<int>(tensors.size()) - 1;
    if (position <= kScores) return tensors.back().isLinearFloats();
    bool const isThreshold = position > kMaxOutput && position < inputCount();
    return tensors.back().is(isThreshold ? DataType::Float : DataType::Int32);
  }

  void checkShapes(Tensors const& inputs) const override {
    Tensor const& boxes = inputs[kBoxes];
    requireShape(boxes, "the boxes", {-1, -1, 4});
    requireShape(inputs[kScores], "the scores", {boxes.dims[0], -1, boxes.dims[1]});
    for (int i = kMaxOutput; i < inputCount(); ++i) requireScalar(inputs[i], "a setting");
  }

  kernels::NmsShape shapeOf(Tensor const& scores) const override {
    kernels::NmsShape const shape{scores.dim(0), scores.dim(1), scores.dim(2),
                                  std::min(scores.dim(2), maxOutput_)};
    require(1.0 * shape.batch * shape.classes * shape.capacity <= INT32_MAX,
            "the output would have over 2^31 - 1 rows; lower max_output_boxes_per_class");
    return shape;
  }

  cudaError_t launch(Launch const& launch) const override {
    kernels::Nms nms = problem(launch.inputs);
    if (runtimeSettings_) {
      nms.maxOutput.onDevice = launch.inputs[kMaxOutput].as<int>();
      nms.iouThreshold.onDevice = launch.inputs[kIouThreshold].as<float>();
      nms.scoreThreshold.onDevice = launch.inputs[kScoreThreshold].as<float>();
    }
    return kernels::nmsRows(nms, launch.outputs[0].as<int>(), launch.outputs[1].as<int>(),
                            launch.workspace, launch.stream);
  }
};

CatalogEntry const entry(describe<Nms>("SurgeonNms"));

}  // namespace
}  // namespace trtsurgeon
