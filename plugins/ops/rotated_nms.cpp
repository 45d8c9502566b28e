#include "kernels/rotated_nms.h"

#include "ops/op.h"

namespace trtsurgeon {
namespace {

class RotatedNms final : public Op {
  enum Input { kBoxes, kScores, kInputs };
  enum Output { kCounts, kOutBoxes, kOutScores, kClasses, kAnchors, kOutputs };
  kernels::DetectionRules rules_{};
  int fast_, channelsFirst_;

  void declare(AttributeTable& table) override {
    table.add("max_output", rules_.maxOutput, {1, 1 << 24});
    table.add("score_threshold", rules_.scoreThreshold, kAnyNumber);
    table.add("iou_threshold", rules_.iouThreshold, {0.f, 1.f});
    table.add("fast", fast_, kFlag);
    table.add("best_class", rules_.bestClass, kFlag);
    table.add("class_agnostic", rules_.classAgnostic, kFlag);
    table.add("background_class", rules_.background, {-1, INT32_MAX});
    table.add("sigmoid", rules_.sigmoid, kFlag);
    table.add("channels_first", channelsFirst_, kFlag);
  }

  int inputCount() const override { return kInputs; }
  int outputCount() const override { return kOutputs; }
  DataType outputType(int output, std::span<DataType const> inputs) const override {
    return output == kOutBoxes    ? inputs[kBoxes]
           : output == kOutScores ? inputs[kScores]
                                  : DataType::Int32;
  }

  Shapes outputShapes(Shapes const& inputs) const override {
    Extent const images = inputs[kScores][0];
    Shape const rows{images, images.constant(rules_.maxOutput)};
    return {{images, images.constant(1)}, {images, rows[1], images.constant(5)}, rows, rows, rows};
  }

  bool acceptsLast(Tensors const& tensors) const override {
    int const output = static_cast<int>(tensors.size()) - 1 - kInputs;
    if (output < 0) return tensors.back().isLinearFloats();
    if (output == kOutBoxes) return tensors.back().isLike(tensors[kBoxes]);
    if (output == kOutScores) return tensors.back().isLike(tensors[kScores]);
    return tensors.back().is(DataType::Int32);
  }

  void checkShapes(Tensors const& inputs) const override {
    Tensor const& boxes = inputs[kBoxes];
    requireShape(inputs[kScores], "the scores", {-1, -1, -1});
    auto const& scores = inputs[kScores].dims;
    int64_t const images = scores[0], anchors = scores[1 + channelsFirst_];
    int64_t const classes = scores[2 - channelsFirst_];
    require(classes != 0, "the scores hold no class");
    if (channelsFirst_) {
      requireShape(boxes, "the boxes", {images, 5, anchors});
    } else if (boxes.rank() == 4) {
      requireShape(boxes, "the boxes", {images, anchors, boxes.dims[2] == 1 ? 1 : classes, 5});
    } else {
      requireShape(boxes, "the boxes", {images, anchors, 5});
    }
  }

  kernels::RotatedNms problem(Tensors const& inputs) const {
    Tensor const& boxes = inputs[kBoxes];
    Tensor const& scores = inputs[kScores];
    require(scores.volume(1) <= INT32_MAX, "one image has over 2^31 - 1 scores");
    int const sets = boxes.rank() == 4 ? boxes.dim(2) : 1;
    require(sets <= INT32_MAX / 5, "there are boxes for too many classes: ", sets);
    return {{.rules = rules_,
             .images = scores.dim(0),
             .anchors = scores.dim(1 + channelsFirst_),
             .boxes = {boxes.floats(), 5 * sets, channelsFirst_ != 0},
             .boxPerClass = sets > 1,
             .scores = {scores.floats(), scores.dim(2 - channelsFirst_), channelsFirst_ != 0},
             .priors = {},
             .priorsPerImage = false},
            fast_ != 0};
  }

  size_t workspaceBytes(Tensors const& inputs) const override {
    return kernels::rotatedNmsWorkspace(problem(inputs));
  }

  cudaError_t launch(Launch const& launch) const override {
    Tensors const& out = launch.outputs;
    return kernels::rotatedNms(problem(launch.inputs),
                               {out[kCounts].as<int>(), out[kOutBoxes].data, out[kOutScores].data,
                                out[kClasses].as<int>(), out[kAnchors].as<int>()},
                               launch.workspace, launch.stream);
  }
};

CatalogEntry const entry(describe<RotatedNms>("SurgeonRotatedNms"));

}  // namespace
}  // namespace trtsurgeon
