#include "kernels/paste_masks.h"

#include "ops/op.h"

namespace trtsurgeon {
namespace {

// Of the last two inputs only the lengths are read: they carry the image's size when it varies.
class PasteMasks final : public Op {
  enum Input { kMasks, kBoxes, kRows, kColumns, kInputs };

  void declare(AttributeTable&) override {}

  int inputCount() const override { return kInputs; }

  Shapes outputShapes(Shapes const& inputs) const override {
    return {{inputs[kMasks][0], inputs[kRows][0], inputs[kColumns][0]}};
  }

  bool acceptsLast(Tensors const& tensors) const override {
    switch (tensors.size() - 1) {
      case kMasks: return tensors[kMasks].isLinearFloats();
      case kInputs: return tensors.back().isLike(tensors[kMasks]);
      default: return tensors.back().is(DataType::Int32);
    }
  }

  void checkShapes(Tensors const& inputs) const override {
    requireShape(inputs[kMasks], "the masks", {-1, -1, -1});
    require(inputs[kMasks].volume(1) != 0, "a mask has no pixels");
    requireShape(inputs[kBoxes], "the boxes", {inputs[kMasks].dims[0], 4});
    requireShape(inputs[kRows], "the rows", {-1});
    requireShape(inputs[kColumns], "the columns", {-1});
  }

  cudaError_t launch(Launch const& launch) const override {
    Tensors const& inputs = launch.inputs;
    return kernels::pasteMasks({.masks = inputs[kMasks].floats(),
                                .mask = {inputs[kMasks].dim(1), inputs[kMasks].dim(2)},
                                .boxes = inputs[kBoxes].as<int>(),
                                .count = inputs[kMasks].dim(0),
                                .image = {inputs[kRows].dim(0), inputs[kColumns].dim(0)}},
                               launch.outputs[0].data, launch.stream);
  }
};

CatalogEntry const entry(describe<PasteMasks>("SurgeonPasteMasks"));

}  // namespace
}  // namespace trtsurgeon
