#include "kernels/keypoints.h"

#include "ops/op.h"

namespace trtsurgeon {
namespace {

class Keypoints final : public Op {
  enum Input { kHeatmaps, kBoxes, kInputs };

  void declare(AttributeTable&) override {}

  int inputCount() const override { return kInputs; }
  int outputCount() const override { return 2; }
  DataType outputType(int, std::span<DataType const>) const override { return DataType::Float; }

  bool showsTypeOf(int) const override { return false; }

  Shapes outputShapes(Shapes const& inputs) const override {
    Shape const& maps = inputs[kHeatmaps];
    return {{maps[0], maps[0].constant(3), maps[1]}, {maps[0], maps[1]}};
  }

  bool acceptsLast(Tensors const& tensors) const override {
    return tensors.size() == 1 ? tensors[0].isLinearFloats() : tensors.back().is(DataType::Float);
  }

  void checkShapes(Tensors const& inputs) const override {
    requireShape(inputs[kHeatmaps], "the heatmaps", {-1, -1, -1, -1});
    require(inputs[kHeatmaps].volume(2) != 0, "a heatmap has no pixels");
    requireShape(inputs[kBoxes], "the boxes", {inputs[kHeatmaps].dims[0], 4});
  }

  cudaError_t launch(Launch const& launch) const override {
    Tensor const& maps = launch.inputs[kHeatmaps];
    return kernels::keypoints({maps.floats(), maps.mapSize(), launch.inputs[kBoxes].as<float>(),
                               maps.dim(0), maps.dim(1)},
                              launch.outputs[0].as<float>(), launch.outputs[1].as<float>(),
                              launch.stream);
  }
};

CatalogEntry const entry(describe<Keypoints>("SurgeonKeypoints"));

}  // namespace
}  // namespace trtsurgeon
