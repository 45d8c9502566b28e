#include "kernels/leaky_relu.h"

#include "ops/op.h"

namespace trtsurgeon {
namespace {

// The multiple that a format rounds the channels up to; 0 where the type has no such format.
int channelMultiple(Tensor const& tensor) {
  if (tensor.isLinearFloats()) return 1;
  if (tensor.rank() != 4) return 0;
  if (tensor.type == DataType::Float) {
    return tensor.format == Format::Hwc ? 1 : tensor.format == Format::Chw32 ? 32 : 0;
  }
  if (tensor.type != DataType::Half) return 0;
  switch (tensor.format) {
    case Format::Chw2: return 2;
    case Format::Chw4: return 4;
    case Format::Hwc8: return 8;
    case Format::Chw16:
    case Format::Hwc16: return 16;
    case Format::Chw32: return 32;
    default: return 0;
  }
}

class LeakyRelu final : public Op {
  float alpha_;

  void declare(AttributeTable& table) override { table.add("alpha", alpha_, kFinite); }

  Shapes outputShapes(Shapes const& inputs) const override { return inputs; }

  bool acceptsLast(Tensors const& tensors) const override {
    return channelMultiple(tensors[0]) > 0 && tensors.back().isLike(tensors[0]);
  }

  void checkShapes(Tensors const&) const override {}

  cudaError_t launch(Launch const& launch) const override {
    Tensor stored = launch.inputs[0];
    if (int const multiple = channelMultiple(stored); multiple > 1) {
      stored.dims[1] = (stored.dims[1] + multiple - 1) / multiple * multiple;
    }
    return kernels::leakyRelu(stored.floats(), launch.outputs[0].data, stored.volume(), alpha_,
                              launch.stream);
  }
};

CatalogEntry const entry(describe<LeakyRelu>("SurgeonLeakyRelu"));

}  // namespace
}  // namespace trtsurgeon
