#include "kernels/spp.h"

#include "ops/op.h"

namespace trtsurgeon {
namespace {

class Spp final : public FeatureOp {
  std::vector<int> kernels_;

  void declare(AttributeTable& table) override {
    table.add("kernels", kernels_, {1, kernels::kMaxSppKernel}, {1, kernels::kMaxSppPools});
  }

  void checkAttributes() const override {
    for (int const kernel : kernels_) require(kernel % 2 == 1, "kernels must be odd, not ", kernel);
  }

  Shapes outputShapes(Shapes const& inputs) const override {
    Shape output = inputs[0];
    output[1] = output[1] * static_cast<int64_t>(kernels_.size());
    return {output};
  }

  bool acceptsLast(Tensors const& tensors) const override {
    // Padding channels would end up between the pools' results.
    return FeatureOp::acceptsLast(tensors) &&
           (tensors[0].format == Format::Linear || tensors[0].hasWholePacks());
  }

  cudaError_t launch(Launch const& launch) const override {
    Tensor const& input = launch.inputs[0];
    return kernels::spp(
        {input.features(), input.mapSize(), kernels_.data(), static_cast<int>(kernels_.size())},
        input.data, launch.outputs[0].data, {launch.stream});
  }
};

CatalogEntry const entry(describe<Spp>("SurgeonSpp"));

}  // namespace
}  // namespace trtsurgeon
