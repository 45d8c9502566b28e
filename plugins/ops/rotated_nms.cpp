#include "kernels/rotated_nms.h"

#include "ops/detection_op.h"

namespace trtsurgeon {
namespace {

template <bool kPolygons>
class RotatedNms final : public BoxesAndScoresOp {
 public:
  RotatedNms() : BoxesAndScoresOp(5) {}

 private:
  int fast_, channelsFirst_;

  void declare(AttributeTable& table) override {
    DetectionOp::declare(table);
    table.add("fast", fast_, kFlag);
    table.add("sigmoid", rules_.sigmoid, kFlag);
    table.add("channels_first", channelsFirst_, kFlag);
  }

  int inputCount() const override { return 2; }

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
            fast_ != 0,
            kPolygons};
  }

  size_t workspaceBytes(Tensors const& inputs) const override {
    return kernels::rotatedNmsWorkspace(problem(inputs));
  }

  cudaError_t launch(Launch const& launch) const override {
    return kernels::rotatedNms(problem(launch.inputs), detectionsOf(launch), launch.workspace,
                               launch.stream);
  }
};

CatalogEntry const gaussians(describe<RotatedNms<false>>("SurgeonRotatedNms"));
CatalogEntry const polygons(describe<RotatedNms<true>>("SurgeonPolygonNms"));

}  // namespace
}  // namespace trtsurgeon
