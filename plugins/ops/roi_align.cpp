// RoiAlign on one map and on a pyramid. Inputs: the maps, the ROIs, the batch indices.
#include "kernels/roi_align.h"

#include "ops/level_attributes.h"
#include "ops/op.h"

namespace trtsurgeon {
namespace {

class RoiPooling : public Op {
 protected:
  void declare(AttributeTable& table) override {
    table.add("output_height", sampling_.output.height, {1, 1 << 14});
    table.add("output_width", sampling_.output.width, {1, 1 << 14});
    table.add("sampling_ratio", sampling_.ratio, {0, 1 << 14});
    table.add("half_pixel", sampling_.halfPixel, kFlag);
    table.add("take_max", sampling_.takeMax, kFlag);
  }

 private:
  kernels::RoiSampling sampling_;

  virtual std::span<float const> scales() const = 0;
  virtual kernels::LevelRule levels() const { return {}; }
  virtual DataType roiType(DataType /*maps*/) const { return DataType::Float; }
  int maps() const { return static_cast<int>(scales().size()); }

  int inputCount() const final { return maps() + 2; }

  Shapes outputShapes(Shapes const& inputs) const final {
    Extent const rois = inputs[maps()][0];
    return {{rois, inputs[0][1], rois.constant(sampling_.output.height),
             rois.constant(sampling_.output.width)}};
  }

  bool acceptsLast(Tensors const& tensors) const final {
    int const position = static_cast<int>(tensors.size()) - 1;
    if (position == maps()) return tensors.back().is(roiType(tensors[0].type));
    if (position == maps() + 1) return tensors.back().is(DataType::Int32);
    // A fully connected head wants planar results, whatever the maps are.
    bool const canTurn =
        position == inputCount() && tensors.back().is(tensors[0].type) &&
        sampling_.output.height * sampling_.output.width <= kernels::kMostTurnedBins;
    return tensors[0].isFeatures() && (canTurn || tensors.back().isLike(tensors[0]));
  }

  void checkShapes(Tensors const& inputs) const final {
    requireShape(inputs[0], "the features", {-1, -1, -1, -1});
    for (int i = 1; i < maps(); ++i) {
      requireShape(inputs[i], "each level", {inputs[0].dims[0], inputs[0].dims[1], -1, -1});
    }
    requireShape(inputs[maps()], "the ROIs", {-1, 4});
    requireShape(inputs[maps() + 1], "the batch indices", {inputs[maps()].dims[0]});
  }

  kernels::RoiAlign problemOf(Tensors const& inputs) const {
    kernels::RoiAlign problem{.features = {},
                              .maps = {},
                              .levels = levels(),
                              .sampling = sampling_,
                              .rois = inputs[maps()].floats(),
                              .images = inputs[maps() + 1].as<int>(),
                              .count = inputs[maps()].dim(0),
                              .outputLayout = {}};
    for (int i = 0; i < maps(); ++i) {
      problem.features = inputs[i].features();
      problem.maps[i] = {inputs[i].data, inputs[i].mapSize(), scales()[i]};
    }
    return problem;
  }

  size_t workspaceBytes(Tensors const& inputs) const final {
    return kernels::roiAlignWorkspace(problemOf(inputs));
  }

  cudaError_t launch(Launch const& launch) const final {
    kernels::RoiAlign problem = problemOf(launch.inputs);
    problem.outputLayout = launch.outputs[0].features().layout;
    return kernels::roiAlign(problem, launch.outputs[0].data, launch.workspace, launch.stream);
  }
};

class RoiAlign : public RoiPooling {
  float scale_;

  void declare(AttributeTable& table) override {
    RoiPooling::declare(table);
    table.add("spatial_scale", scale_, kFinite);
  }

  std::span<float const> scales() const override { return {&scale_, 1}; }
};

// An op of its own, since TensorRT 8 would round FP32 ROIs for one that took either type.
class HalfRoiAlign final : public RoiAlign {
  DataType roiType(DataType maps) const override { return maps; }
};

class PyramidRoiAlign final : public RoiPooling {
  std::vector<float> scales_;
  LevelAttributes levels_;

  void declare(AttributeTable& table) override {
    RoiPooling::declare(table);
    table.add("spatial_scales", scales_, kFinite, {1, kernels::kMaxLevels});
    levels_.declare(table);
  }

  void checkAttributes() const override {
    levels_.check();
    require(std::ssize(scales_) == levels_.count(), "spatial_scales must have one value per level");
  }

  std::span<float const> scales() const override { return scales_; }
  kernels::LevelRule levels() const override { return levels_.rule(); }
};

CatalogEntry const single(describe<RoiAlign>("SurgeonRoiAlign"));
CatalogEntry const half(describe<HalfRoiAlign>("SurgeonHalfRoiAlign"));
CatalogEntry const pyramid(describe<PyramidRoiAlign>("SurgeonPyramidRoiAlign"));

}  // namespace
}  // namespace trtsurgeon
