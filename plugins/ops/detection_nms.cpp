#include "kernels/detection_nms.h"

#include "ops/detection_op.h"

namespace trtsurgeon {
namespace {

class DetectionNms final : public BoxesAndScoresOp {
 public:
  DetectionNms() : BoxesAndScoresOp(4) {}

 private:
  static constexpr int kPriors = 2;
  int boxesFirst_, scoresFirst_, anchored_;

  void declare(AttributeTable& table) override {
    DetectionOp::declare(table);
    table.add("center_size", rules_.centreSize, kFlag);
    table.add("boxes_channels_first", boxesFirst_, kFlag);
    table.add("scores_channels_first", scoresFirst_, kFlag);
    table.add("first_score", rules_.firstScore, {0, INT32_MAX});
    table.add("objectness", rules_.objectness, kFlag);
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
  bool showsTypeOf(int input) const override { return input != kPriors; }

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
    return kernels::detectionNms(problem(launch.inputs), detectionsOf(launch), launch.workspace,
                                 launch.stream);
  }
};

CatalogEntry const entry(describe<DetectionNms>("SurgeonDetectionNms"));

}  // namespace
}  // namespace trtsurgeon
