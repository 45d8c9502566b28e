// The attributes that ONNX's NonMaxSuppression takes as inputs, for the ops that stand in for it.
#pragma once

#include "kernels/nms.h"
#include "ops/op.h"

namespace trtsurgeon {

class NmsOp : public Op {
 protected:
  int centreSize_, maxOutput_, filtersScores_;
  float iouThreshold_, scoreThreshold_;

  void declare(AttributeTable& table) override {
    table.add("center_point_box", centreSize_, kFlag);
    table.add("max_output", maxOutput_, {0, INT32_MAX});
    table.add("iou_threshold", iouThreshold_, {0.f, 1.f});
    table.add("filter_scores", filtersScores_, kFlag);
    table.add("score_threshold", scoreThreshold_, kAnyNumber);
  }

  int outputCount() const final { return 2; }
  DataType outputType(int, std::span<DataType const>) const final { return DataType::Int32; }

  bool showsTypeOf(int) const final { return false; }

  virtual kernels::NmsShape shapeOf(Tensor const& scores) const = 0;

  size_t workspaceBytes(Tensors const& inputs) const final {
    return kernels::nmsWorkspace(shapeOf(inputs[1]));
  }

  kernels::Nms problem(Tensors const& inputs) const {
    return {.shape = shapeOf(inputs[1]),
            .boxes = inputs[0].floats(),
            .scores = inputs[1].floats(),
            .groups = nullptr,
            .centreSize = centreSize_ != 0,
            .filtersScores = filtersScores_ != 0,
            .maxOutput = {maxOutput_, nullptr},
            .iouThreshold = {iouThreshold_, nullptr},
            .scoreThreshold = {scoreThreshold_, nullptr}};
  }
};

}  // namespace trtsurgeon
