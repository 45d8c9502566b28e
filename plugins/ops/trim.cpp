#include "kernels/trim.h"

#include "ops/op.h"

namespace trtsurgeon {
namespace {

int elementBytes(DataType type) {
  switch (type) {
    case DataType::Bool: return 1;
    case DataType::Half: return 2;
    case DataType::Float:
    case DataType::Int32: return 4;
    case DataType::Int64: return 8;
    default: return 0;
  }
}

// Inputs: the padded tensors, then the count. Outputs: the trimmed ones, then the size tensor.
class Trim final : public Op {
  int tensors_;

  void declare(AttributeTable& table) override { table.add("tensors", tensors_, {1, 64}); }

  int inputCount() const override { return tensors_ + 1; }
  int outputCount() const override { return tensors_ + 1; }
  DataType outputType(int output, std::span<DataType const> inputs) const override {
    return inputs[output];
  }

  Shapes outputShapes(Shapes const& inputs) const override {
    Extent const rows = inputs[0][0].countedBy(tensors_);
    Shapes outputs = inputs;
    for (int i = 0; i < tensors_; ++i) outputs[i][0] = rows;
    outputs[tensors_].clear();
    return outputs;
  }

  bool acceptsLast(Tensors const& tensors) const override {
    int const position = static_cast<int>(tensors.size()) - 1;
    Tensor const& last = tensors.back();
    if (position > tensors_) return last.isLike(tensors[position - inputCount()]);
    if (position == tensors_) return last.is(DataType::Int32);
    // TensorRT allows a plugin no bool. One that let it through built engines that still run.
    return last.format == Format::Linear && last.type != DataType::Bool &&
           elementBytes(last.type) > 0;
  }

  void checkShapes(Tensors const& inputs) const override {
    for (int i = 0; i < tensors_; ++i) {
      require(inputs[i].rank() > 0, "a scalar has no rows to trim");
      std::vector<int64_t> shape = inputs[i].dims;
      shape[0] = inputs[0].dims[0];
      requireShape(inputs[i], "a padded tensor", shape);
    }
    requireScalar(inputs[tensors_], "the count");
  }

  cudaError_t launch(Launch const& launch) const override {
    for (int i = 0; i < tensors_; ++i) {
      Tensor const& input = launch.inputs[i];
      cudaError_t const status =
          kernels::trim({.input = input.data,
                         .output = launch.outputs[i].data,
                         .rowBytes = input.volume(1) * elementBytes(input.type),
                         .capacity = input.dim(0),
                         .count = launch.inputs[tensors_].as<int>(),
                         .size = launch.outputs[tensors_].as<int>()},
                        launch.stream);
      if (status != cudaSuccess) return status;
    }
    return cudaSuccess;
  }
};

CatalogEntry const entry(describe<Trim>("SurgeonTrim"));

}  // namespace
}  // namespace trtsurgeon
