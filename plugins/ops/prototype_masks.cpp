#include "kernels/prototype_masks.h"

#include "ops/op.h"

namespace trtsurgeon {
namespace {

class PrototypeMasks final : public Op {
  enum Input { kPrototypes, kCoefficients, kBoxes, kCounts, kInputs };
  enum Output { kMasks, kKeptCounts, kOrder, kOutputs };
  kernels::Size size_;
  int packed_;

  void declare(AttributeTable& table) override {
    table.add("height", size_.height, {1, 1 << 14});
    table.add("width", size_.width, {1, 1 << 14});
    table.add("packed", packed_, kFlag);
  }

  DataType maskType() const { return packed_ ? DataType::Int32 : DataType::Half; }

  int inputCount() const override { return kInputs; }
  int outputCount() const override { return kOutputs; }
  DataType outputType(int output, std::span<DataType const>) const override {
    return output == kMasks ? maskType() : DataType::Int32;
  }

  Shapes outputShapes(Shapes const& inputs) const override {
    Extent const images = inputs[kCoefficients][0], rows = inputs[kCoefficients][1];
    int const length = packed_ ? (size_.width + 31) / 32 : size_.width;
    return {{images, rows, rows.constant(size_.height), rows.constant(length)},
            {images, images.constant(1)},
            {images, rows}};
  }

  bool acceptsLast(Tensors const& tensors) const override {
    Tensor const& last = tensors.back();
    switch (tensors.size() - 1) {
      case kPrototypes: return last.isFeatures();
      case kCoefficients:
      case kBoxes: return last.is(DataType::Float);
      case size_t{kInputs} + kMasks: return last.is(maskType());
      default: return last.is(DataType::Int32);
    }
  }

  void checkShapes(Tensors const& inputs) const override {
    requireShape(inputs[kPrototypes], "the prototypes", {-1, -1, -1, -1});
    auto const& maps = inputs[kPrototypes].dims;
    require(maps[1] != 0 && maps[2] != 0 && maps[3] != 0, "the prototypes are empty");
    require(maps[1] <= kernels::kMostPrototypes, "there are ", maps[1], " prototypes, over ",
            kernels::kMostPrototypes);
    requireShape(inputs[kCoefficients], "the coefficients", {maps[0], -1, maps[1]});
    requireShape(inputs[kBoxes], "the boxes", {maps[0], inputs[kCoefficients].dims[1], 4});
    requireShape(inputs[kCounts], "the count", {maps[0], 1});
  }

  size_t workspaceBytes(Tensors const& inputs) const override {
    int64_t const rows = int64_t{inputs[kBoxes].dim(0)} * inputs[kBoxes].dim(1);
    require(rows <= kernels::kMostMaskRows, "the batch has ", rows, " rows, over ",
            kernels::kMostMaskRows);
    require(inputs[kPrototypes].volume(2) <= INT32_MAX, "a prototype has over 2^31 - 1 values");
    return kernels::prototypeMasksWorkspace(rows);
  }

  cudaError_t launch(Launch const& launch) const override {
    Tensors const& in = launch.inputs;
    Tensors const& out = launch.outputs;
    return kernels::prototypeMasks(
        {.features = in[kPrototypes].features(),
         .map = in[kPrototypes].mapSize(),
         .prototypes = in[kPrototypes].data,
         .rows = in[kBoxes].dim(1),
         .coefficients = in[kCoefficients].as<float>(),
         .boxes = in[kBoxes].as<float>(),
         .counts = in[kCounts].as<int>(),
         .mask = size_,
         .packed = packed_ != 0},
        {out[kMasks].data, out[kKeptCounts].as<int>(), out[kOrder].as<int>()}, launch.workspace,
        launch.stream);
  }
};

CatalogEntry const entry(describe<PrototypeMasks>("SurgeonPrototypeMasks"));

}  // namespace
}  // namespace trtsurgeon
