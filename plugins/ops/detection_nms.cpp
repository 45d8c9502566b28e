#include "kernels/detection_nms.h"

#include "ops/op.h"

namespace trtsurgeon {
namespace {

class DetectionNms final : public Op {
  enum Input { kBoxes, kScores, kPriors };
  enum Output { kCounts, kOutBoxes, kOutScores, kClasses, kAnchors, kOutputs };
  kernels::DetectionRules rules_;
  int boxesFirst_, scoresFirst_, anchored_;

  void declare(AttributeTable& table) override {
    table.add("max_output", rules_.maxOutput, {1, 1 << 24});
    table.add("score_threshold", rules_.scoreThreshold, kAnyNumber);
    table.add("iou_threshold", rules_.iouThreshold, {0.f, 1.f});
    table.add("center_size", rules_.centreSize, kFlag);
    table.add("boxes_channels_first", boxesFirst_, kFlag);
    table.add("scores_channels_first", scoresFirst_, kFlag);
    table.add("first_score", rules_.firstScore, {0, INT32_MAX});
    table.add("objectness", rules_.objectness, kFlag);
    table.add("background_class", rules_.background, {-1, INT32_MAX});
    table.add("class_agnostic", rules_.classAgnostic, kFlag);
    table.add("best_class", rules_.bestClass, kFlag);
    table.add("sigmoid", rules_.sigmoid, kFlag);
    table.add("anchored", anchored_, kFlag);
    table.add("clip", rules_.clips, kFlag);
    table.add("clip_width", rules_.clipWidth, {0.f, INFINITY});
    table.add("clip_height", rules_.clipHeight, {0.f, INFINITY});
    table.add("pixel_offset", rules_.pixelOffset, kFinite);
  }

  void checkAttributes() const override {
    require(!rules_.objectness || (rules_.firstScore > 0 && !rules_.sigmoid),
            "objectness needs a channel before first_score, and scores that need no sigmoid");
  }

  int inputCount() const override { return kPriors + anchored_; }
  int outputCount() const override { return kOutputs; }
  DataType outputType(int output, std::span<DataType const> inputs) const override {
    return output == kOutBoxes    ? inputs[kBoxes]
           : output == kOutScores ? inputs[kScores]
                                  : DataType::Int32;
  }

  bool showsTypeOf(int input) const override { return input != kPriors; }

  Shapes outputShapes(Shapes const& inputs) const override {
    Extent const images = inputs[kScores][0];
    Shape const rows{images, images.constant(rules_.maxOutput)};
    return {{images, images.constant(1)}, {images, rows[1], images.constant(4)}, rows, rows, rows};
  }

  bool acceptsLast(Tensors const& tensors) const override {
    int const output = static_cast<int>(tensors.size()) - 1 - inputCount();
    if (output < 0) return tensors.back().isLinearFloats();
    if (output == kOutBoxes) return tensors.back().isLike(tensors[kBoxes]);
    if (output == kOutScores) return tensors.back().isLike(tensors[kScores]);
    return tensors.back().is(DataType::Int32);
  }

  void checkShapes(Tensors const& inputs) const override {
    Tensor const& boxes = inputs[kBoxes];
    requireShape(inputs[kScores], "the scores", {-1, -1, -1});
    auto const& scores = inputs[kScores].dims;
    int64_t const images = scores[0], anchors = scores[1 + scoresFirst_];
    int64_t const channels = scores[2 - scoresFirst_];
    require(channels < 0 || channels > rules_.firstScore, "the scores hold no class");
    if (boxes.rank() == 4 && !boxesFirst_) {
      int64_t const sets = boxes.dims[2] == 1 || channels < 0 ? -1 : channels - rules_.firstScore;
      requireShape(boxes, "the boxes", {images, anchors, sets, 4});
    } else {
      requireShape(boxes, "the boxes",
                   {images, boxesFirst_ ? -1 : anchors, boxesFirst_ ? anchors : -1});
      int64_t const values = boxes.dims[2 - boxesFirst_];
      require(values < 0 || values >= 4, "a box needs 4 values, not ", values);
    }
    if (anchored_) {
      Tensor const& priors = inputs[kPriors];
      bool const shared = priors.rank() > 0 && priors.dims[0] == 1;
      requireShape(priors, "the anchors", {shared ? 1 : images, anchors, 4});
    }
  }

  kernels::DetectionNms problem(Tensors const& inputs) const {
    Tensor const& boxes = inputs[kBoxes];
    Tensor const& scores = inputs[kScores];
    require(scores.volume(1) <= INT32_MAX, "one image has over 2^31 - 1 scores");
    bool const perClass = boxes.rank() == 4 && boxes.dims[2] > 1;
    int const boxChannels = boxes.rank() == 4 ? boxes.dim(2) * 4 : boxes.dim(2 - boxesFirst_);
    return {.rules = rules_,
            .images = scores.dim(0),
            .anchors = scores.dim(1 + scoresFirst_),
            .boxes = {boxes.floats(), boxChannels, boxesFirst_ != 0},
            .boxPerClass = perClass,
            .scores = {scores.floats(), scores.dim(2 - scoresFirst_), scoresFirst_ != 0},
            .priors = anchored_ ? inputs[kPriors].floats() : kernels::Floats{},
            .priorsPerImage = anchored_ && inputs[kPriors].dims[0] > 1};
  }

  size_t workspaceBytes(Tensors const& inputs) const override {
    return kernels::detectionNmsWorkspace(problem(inputs));
  }

  cudaError_t launch(Launch const& launch) const override {
    Tensors const& out = launch.outputs;
    return kernels::detectionNms(problem(launch.inputs),
                                 {out[kCounts].as<int>(), out[kOutBoxes].data, out[kOutScores].data,
                                  out[kClasses].as<int>(), out[kAnchors].as<int>()},
                                 launch.workspace, launch.stream);
  }
};

CatalogEntry const entry(describe<DetectionNms>("SurgeonDetectionNms"));

}  // namespace
}  // namespace trtsurgeon
