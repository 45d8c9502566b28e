#include "kernels/top_k.h"

#include <algorithm>

#include "ops/op.h"

namespace trtsurgeon {
namespace {

class TopK final : public Op {
  int k_, largest_, masked_;

  void declare(AttributeTable& table) override {
    table.add("k", k_, {0, INT32_MAX});
    table.add("largest", largest_, kFlag);
    table.add("masked", masked_, kFlag);
  }

  int inputCount() const override { return 1 + masked_; }
  int outputCount() const override { return 3; }
  DataType outputType(int output, std::span<DataType const> inputs) const override {
    return output == 0 ? inputs[0] : DataType::Int32;
  }

  Shapes outputShapes(Shapes const& inputs) const override {
    Shape const best{inputs[0][0], inputs[0][1].atMost(k_)};
    return {best, best, {inputs[0][0]}};
  }

  bool acceptsLast(Tensors const& tensors) const override {
    int const position = static_cast<int>(tensors.size()) - 1;
    if (position == inputCount()) return tensors.back().isLike(tensors[0]);
    return tensors.back().is(DataType::Int32) || (position == 0 && tensors[0].isLinearFloats());
  }

  void checkShapes(Tensors const& inputs) const override {
    requireShape(inputs[0], "the values", {-1, -1});
    if (masked_) requireShape(inputs[1], "the mask", inputs[0].dims);
  }

  kernels::TopKShape shapeOf(Tensor const& values) const {
    return {values.dim(0), values.dim(1), std::min(values.dim(1), k_)};
  }

  size_t workspaceBytes(Tensors const& inputs) const override {
    return kernels::topKWorkspace(shapeOf(inputs[0]));
  }

  cudaError_t launch(Launch const& launch) const override {
    Tensor const& values = launch.inputs[0];
    Tensors const& outputs = launch.outputs;
    return kernels::topK({.shape = shapeOf(values),
                          .values = values.floats(),
                          .integers = values.type == DataType::Int32,
                          .largest = largest_ != 0,
                          .mask = masked_ ? launch.inputs[1].as<int>() : nullptr},
                         {outputs[0].data, outputs[1].as<int>(), outputs[2].as<int>()},
                         launch.workspace, launch.stream);
  }
};

CatalogEntry const entry(describe<TopK>("SurgeonTopK"));

}  // namespace
}  // namespace trtsurgeon
