#include "kernels/nms.h"

#include <algorithm>

#include "ops/op.h"

namespace trtsurgeon {
namespace {

class Nms final : public Op {
  enum Input { kBoxes, kScores, kMaxOutput, kIouThreshold, kScoreThreshold };
  int centreSize_, maxOutput_, filtersScores_, runtimeSettings_;
  float iouThreshold_, scoreThreshold_;

  void declare(AttributeTable& table) override {
    table.add("center_point_box", centreSize_, kFlag);
    table.add("max_output", maxOutput_, {0, INT32_MAX});
    table.add("iou_threshold", iouThreshold_, {0.f, 1.f});
    table.add("filter_scores", filtersScores_, kFlag);
    table.add("score_threshold", scoreThreshold_, kAnyNumber);
    table.add("runtime_settings", runtimeSettings_, kFlag);
  }

  int inputCount() const override { return (runtimeSettings_ ? kScoreThreshold : kScores) + 1; }
  int outputCount() const override { return 2; }
  DataType outputType(int, std::span<DataType const>) const override { return DataType::Int32; }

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

  kernels::NmsShape shapeOf(Tensor const& scores) const {
    kernels::NmsShape const shape{scores.dim(0), scores.dim(1), scores.dim(2),
                                  std::min(scores.dim(2), maxOutput_)};
    require(1.0 * shape.batch * shape.classes * shape.capacity <= INT32_MAX,
            "the output would have over 2^31 - 1 rows; lower max_output_boxes_per_class");
    return shape;
  }

  size_t workspaceBytes(Tensors const& inputs) const override {
    return kernels::nmsWorkspace(shapeOf(inputs[kScores]));
  }

  template <class T>
  kernels::Setting<T> setting(T fixed, Tensors const& inputs, Input input) const {
    return {fixed, runtimeSettings_ ? inputs[input].as<T>() : nullptr};
  }

  cudaError_t launch(Launch const& launch) const override {
    Tensors const& inputs = launch.inputs;
    return kernels::nms({.shape = shapeOf(inputs[kScores]),
                         .boxes = inputs[kBoxes].floats(),
                         .scores = inputs[kScores].floats(),
                         .centreSize = centreSize_ != 0,
                         .filtersScores = filtersScores_ != 0,
                         .maxOutput = setting(maxOutput_, inputs, kMaxOutput),
                         .iouThreshold = setting(iouThreshold_, inputs, kIouThreshold),
                         .scoreThreshold = setting(scoreThreshold_, inputs, kScoreThreshold)},
                        launch.outputs[0].as<int>(), launch.outputs[1].as<int>(), launch.workspace,
                        launch.stream);
  }
};

CatalogEntry const entry(describe<Nms>("SurgeonNms"));

}  // namespace
}  // namespace trtsurgeon
