#include "kernels/distribute.h"

#include "ops/level_attributes.h"
#include "ops/op.h"

namespace trtsurgeon {
namespace {

class DistributeFpnProposals final : public Op {
  LevelAttributes levels_;
  int counted_;

  void declare(AttributeTable& table) override {
    levels_.declare(table);
    table.add("counted", counted_, kFlag);
  }
  void checkAttributes() const override { levels_.check(); }

  int inputCount() const override { return 1 + counted_; }
  int outputCount() const override { return 4; }
  DataType outputType(int output, std::span<DataType const> inputs) const override {
    return output == 0 ? inputs[0] : DataType::Int32;
  }

  Shapes outputShapes(Shapes const& inputs) const override {
    Extent const rois = inputs[0][0];
    Extent const levels = rois.constant(levels_.count());
    Extent const one = rois.constant(1);
    return {{levels, rois, rois.constant(4)},
            {levels, rois},
            {levels, counted_ ? inputs[1][0] : one},
            {rois, one}};
  }

  bool acceptsLast(Tensors const& tensors) const override {
    int const position = static_cast<int>(tensors.size()) - 1;
    if (position == inputCount()) return tensors.back().isLike(tensors[0]);
    return position == 0 ? tensors[0].isLinearFloats() : tensors.back().is(DataType::Int32);
  }

  void checkShapes(Tensors const& inputs) const override {
    requireShape(inputs[0], "the ROIs", {-1, 4});
    if (counted_) requireShape(inputs[1], "the counts", {-1});
  }

  cudaError_t launch(Launch const& launch) const override {
    Tensors const& inputs = launch.inputs;
    Tensors const& outputs = launch.outputs;
    return kernels::distribute(
        {.levels = levels_.rule(),
         .rois = inputs[0].floats(),
         .count = inputs[0].dim(0),
         .perImage = counted_ ? inputs[1].as<int>() : nullptr,
         .images = counted_ ? inputs[1].dim(0) : 1},
        {outputs[0].data, outputs[1].as<int>(), outputs[2].as<int>(), outputs[3].as<int>()},
        launch.stream);
  }
};

CatalogEntry const entry(describe<DistributeFpnProposals>("SurgeonDistributeFpnProposals"));

}  // namespace
}  // namespace trtsurgeon
