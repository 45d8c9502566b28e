#include "kernels/roi_align.h"

#include "ops/op.h"

namespace trtsurgeon {
namespace {

class RoiAlign final : public Op {
  enum Input { kFeatures, kRois, kImages, kInputs };
  kernels::RoiSampling sampling_;
  float scale_;

  void declare(AttributeTable& table) override {
    table.add("output_height", sampling_.output.height, {1, 1 << 14});
    table.add("output_width", sampling_.output.width, {1, 1 << 14});
    table.add("sampling_ratio", sampling_.ratio, {0, 1 << 14});
    table.add("half_pixel", sampling_.halfPixel, kFlag);
    table.add("take_max", sampling_.takeMax, kFlag);
    table.add("spatial_scale", scale_, kFinite);
  }

  int inputCount() const override { return kInputs; }

  Shapes outputShapes(Shapes const& inputs) const override {
    Extent const rois = inputs[kRois][0];
    return {{rois, inputs[kFeatures][1], rois.constant(sampling_.output.height),
             rois.constant(sampling_.output.width)}};
  }

  bool acceptsLast(Tensors const& tensors) const override {
    switch (tensors.size() - 1) {
      case kFeatures: return tensors.back().isFeatures();
      case kRois: return tensors.back().is(DataType::Float);
      case kImages: return tensors.back().is(DataType::Int32);
      default: return tensors.back().isLike(tensors[kFeatures]);
    }
  }

  void checkShapes(Tensors const& inputs) const override {
    requireShape(inputs[kFeatures], "the features", {-1, -1, -1, -1});
    requireShape(inputs[kRois], "the ROIs", {-1, 4});
    requireShape(inputs[kImages], "the batch indices", {inputs[kRois].dims[0]});
  }

  cudaError_t launch(Launch const& launch) const override {
    Tensor const& features = launch.inputs[kFeatures];
    return kernels::roiAlign({.features = features.features(),
                              .map = {features.data, features.mapSize(), scale_},
                              .sampling = sampling_,
                              .rois = launch.inputs[kRois].as<float>(),
                              .images = launch.inputs[kImages].as<int>(),
                              .count = launch.inputs[kRois].dim(0)},
                             launch.outputs[0].data, launch.stream);
  }
};

CatalogEntry const entry(describe<RoiAlign>("SurgeonRoiAlign"));

}  // namespace
}  // namespace trtsurgeon
