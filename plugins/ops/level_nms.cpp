// Inputs: the frames' placement, then the head's maps.
#include <algorithm>

#include "ops/maps_nms_op.h"

namespace trtsurgeon {
namespace {

using kernels::HeadCoding;

class LevelNms : public MapsNmsOp {
 public:
  LevelNms() : MapsNmsOp(kFirstMap) {}

 private:
  enum Input { kPlacement, kFirstMap };
  enum Part { kScores, kObjectness, kBox, kKeypoints = kBox + 4, kParts };
  static constexpr int kMostPlanes = kParts * kernels::kMaxLevels, kMostChannels = 1 << 20;

  std::vector<float> anchorSizes_;
  std::vector<int> maps_, channels_;  // of each part, level by level
  int classes_;
  HeadCoding coding_;

  void declare(AttributeTable& table) override {
    MapsNmsOp::declare(table);
    table.add("anchor_sizes", anchorSizes_, kFinite, {2, 2 * kernels::kMaxLevels});
    table.add("maps", maps_, {-1, kMostPlanes - 1}, {kParts, kMostPlanes});
    table.add("channels", channels_, {0, kMostChannels}, {kParts, kMostPlanes});
    table.add("classes", classes_, {1, kMostChannels});
    table.add("box_coding", coding_.box, {HeadCoding::kDistances, HeadCoding::kSquashed});
    table.add("bins", coding_.bins, {1, kMostChannels});
    table.add("cell_offset", coding_.cellOffset, kFinite);
    table.add("sigmoid", coding_.sigmoid, kFlag);
    table.add("root", coding_.root, kFlag);
    table.add("peaks", coding_.peaks, kFlag);
    table.add("bounds", coding_.bounds, {HeadCoding::kFree, HeadCoding::kShifted});
    table.add("input_width", coding_.input[0], {0.f, INFINITY});
    table.add("input_height", coding_.input[1], {0.f, INFINITY});
    table.add("keypoints", coding_.keypoints, {0, kMostChannels});
    table.add("keypoint_width", coding_.keypointWidth, {2, 3});
    table.add("keypoint_scale", coding_.keypointScale, kFinite);
    table.add("keypoints_in_box", coding_.keypointsInBox, kFlag);
    table.add("pixel_offset", rules_.pixelOffset, kFinite);
    table.add("clip", rules_.clips, kFlag);
  }

  void checkAttributes() const override {
    size_t const planes = kParts * levels();
    require(std::ssize(anchorSizes_) == 2 * levels(), "attribute anchor_sizes needs 2 per level");
    require(maps_.size() == planes, "attribute maps needs 7 per level");
    require(channels_.size() == planes, "attribute channels needs 7 per level");
    for (size_t plane = 0; plane < planes; ++plane) {
      int const part = plane % kParts;
      bool const isThere = maps_[plane] >= 0;
      if (part == kObjectness) {
        require(!isThere || coding_.sigmoid, "an objectness needs sigmoid");
      } else {
        require(isThere == (widthOf(part) > 0), "attribute maps does not fit the head's parts");
      }
    }
    require(!coding_.root || coding_.sigmoid, "root needs sigmoid");
    bool const needsSizes = coding_.keypointsInBox || coding_.bounds == HeadCoding::kShifted;
    require(coding_.box == HeadCoding::kDistances ? !needsSizes : coding_.bins == 1,
            "bins are for distances, and keypoints_in_box and shifted bounds for sizes");
    require(int64_t{rules_.maxOutput} * widthOf(kKeypoints) <= 1 << 30,
            "one image has over 2^30 values of keypoints");
  }

  int widthOf(int part) const {
    return part == kScores       ? classes_
           : part == kObjectness ? 1
           : part == kKeypoints  ? coding_.keypoints * coding_.keypointWidth
                                 : coding_.bins;
  }

  int inputCount() const override { return kFirstMap + std::ranges::max(maps_) + 1; }
  int outputCount() const override { return kOutputs + (coding_.keypoints > 0); }
  bool showsTypeOf(int) const override { return false; }

  Shapes outputShapes(Shapes const& inputs) const override {
    Shapes shapes = MapsNmsOp::outputShapes(inputs);
    if (coding_.keypoints > 0) {
      Extent const images = shapes[kClasses][0], rows = shapes[kClasses][1];
      shapes.push_back(
          {images, rows, rows.constant(coding_.keypoints), rows.constant(coding_.keypointWidth)});
    }
    return shapes;
  }

  void checkShapes(Tensors const& inputs) const override {
    requireShape(inputs[kPlacement], "the placement", {6});
    for (int map = kFirstMap; map < inputCount(); ++map) {
      requireShape(inputs[map], "each map", {-1, -1, -1, -1});
      requireShape(inputs[map], "each map", {inputs[kFirstMap].dims[0], -1, -1, -1});
    }
    for (size_t plane = 0; plane < maps_.size(); ++plane) {
      if (maps_[plane] < 0) continue;
      int const part = plane % kParts;
      Tensor const& map = inputs[kFirstMap + maps_[plane]];
      auto const& cells = inputs[kFirstMap + maps_[plane - part]].dims;
      requireShape(map, "each map of a level", {-1, -1, cells[2], cells[3]});
      int const end = channels_[plane] + widthOf(part);
      require(map.dims[1] < 0 || end <= map.dims[1], "a map needs ", end, " channels, and has ",
              map.dims[1]);
    }
  }

  kernels::PyramidNms problemOf(Tensors const& inputs) const override {
    kernels::PyramidNms problem = withoutLevels(inputs, coding_, classes_);
    problem.placement = inputs[kPlacement].as<float>();
    for (int index = 0; index < levels(); ++index) {
      int const* const maps = &maps_[kParts * index];
      auto const plane = [&](int part) {
        if (maps[part] < 0) return kernels::Plane{};
        return planeOf(inputs[kFirstMap + maps[part]], channels_[kParts * index + part]);
      };
      kernels::HeadLevel& level = addLevel(problem, inputs[kFirstMap + maps[kScores]]);
      level.scores = plane(kScores);
      level.objectness = plane(kObjectness);
      for (int side = 0; side < 4; ++side) level.box[side] = plane(kBox + side);
      level.keypoints = plane(kKeypoints);
      std::copy_n(&anchorSizes_[2 * index], 2, level.anchor);
    }
    return problem;
  }
};

CatalogEntry const entry(describe<LevelNms>("SurgeonLevelNms"));
CatalogEntry const half(describe<OfHalfMaps<LevelNms>>("SurgeonHalfLevelNms"));

}  // namespace
}  // namespace trtsurgeon
