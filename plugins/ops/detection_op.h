// What the NMSs of whole detectors share: their common attributes, and their five outputs.
#pragma once

#include "kernels/detection_nms.h"
#include "ops/op.h"

namespace trtsurgeon {

class DetectionOp : public Op {
 public:
  explicit DetectionOp(int boxValues) : boxValues_(boxValues) {}

 protected:
  enum Output { kCounts, kOutBoxes, kOutScores, kClasses, kAnchors, kOutputs };
  kernels::DetectionRules rules_{};

  void declare(AttributeTable& table) override {
    table.add("max_output", rules_.maxOutput, {1, 1 << 24});
    table.add("score_threshold", rules_.scoreThreshold, kAnyNumber);
    table.add("iou_threshold", rules_.iouThreshold, {0.f, 1.f});
    table.add("background_class", rules_.background, {-1, INT32_MAX});
    table.add("class_agnostic", rules_.classAgnostic, kFlag);
    table.add("best_class", rules_.bestClass, kFlag);
  }

  int outputCount() const override { return kOutputs; }

  Shapes outputShapes(Shapes const& inputs) const override {
    Extent const images = inputs[1][0];
    Shape const rows{images, images.constant(rules_.maxOutput)};
    Shape const boxes{images, rows[1], images.constant(boxValues_)};
    return {{images, images.constant(1)}, boxes, rows, rows, rows};
  }

  static kernels::Detections detectionsOf(Launch const& launch) {
    Tensors const& out = launch.outputs;
    return {out[kCounts].as<int>(), out[kOutBoxes].data, out[kOutScores].data,
            out[kClasses].as<int>(), out[kAnchors].as<int>()};
  }

 private:
  int boxValues_;
};

// For those whose first inputs are boxes and scores, which keep their types.
class BoxesAndScoresOp : public DetectionOp {
 public:
  using DetectionOp::DetectionOp;

 protected:
  enum Input { kBoxes, kScores };

  DataType outputType(int output, std::span<DataType const> inputs) const final {
    return output == kOutBoxes    ? inputs[kBoxes]
           : output == kOutScores ? inputs[kScores]
                                  : DataType::Int32;
  }

  bool acceptsLast(Tensors const& tensors) const final {
    int const output = static_cast<int>(tensors.size()) - 1 - inputCount();
    if (output < 0) return tensors.back().isLinearFloats();
    if (output == kOutBoxes) return tensors.back().isLike(tensors[kBoxes]);
    if (output == kOutScores) return tensors.back().isLike(tensors[kScores]);
    return tensors.back().is(DataType::Int32);
  }
};

}  // namespace trtsurgeon
