// Multi-scale deformable attention. Inputs: the values, the grid, the weights, the levels' sizes.
#include "kernels/deformable_attention.h"

#include <numeric>

#include "ops/op.h"

namespace trtsurgeon {
namespace {

class DeformableAttention : public Op {
  std::vector<int> points_;

  void declare(AttributeTable& table) override {
    table.add("points", points_, {1, 1 << 14}, {1, kernels::kMaxLevels});
  }

  int inputCount() const override { return 4; }

  Shapes outputShapes(Shapes const& inputs) const override {
    return {{inputs[0][0], inputs[1][1], inputs[0][2], inputs[0][3]}};
  }

  virtual DataType positionType() const { return DataType::Float; }

  bool acceptsLast(Tensors const& tensors) const override {
    switch (tensors.size() - 1) {
      case 0: return tensors[0].isLinearFloats();
      case 1:
      case 2: return tensors.back().is(positionType());
      case 3: return tensors.back().is(DataType::Int32);
      default: return tensors.back().isLike(tensors[0]);
    }
  }

  void checkShapes(Tensors const& inputs) const override {
    requireShape(inputs[0], "the values", {-1, -1, -1, -1});
    int64_t const images = inputs[0].dims[0], heads = inputs[0].dims[2];
    int const points = std::reduce(points_.begin(), points_.end());
    requireShape(inputs[1], "the grid", {images, -1, heads, points, 2});
    requireShape(inputs[2], "the weights", {images, inputs[1].dims[1], heads, points});
    requireShape(inputs[3], "the sizes", {std::ssize(points_), 2});
  }

  cudaError_t launch(Launch const& launch) const override {
    Tensors const& inputs = launch.inputs;
    kernels::DeformableAttention problem{.values = inputs[0].floats(),
                                         .positions = inputs[1].floats(),
                                         .weights = inputs[2].floats(),
                                         .sizes = inputs[3].as<int>(),
                                         .batch = inputs[0].dim(0),
                                         .pixels = inputs[0].dim(1),
                                         .queries = inputs[1].dim(1),
                                         .heads = inputs[0].dim(2),
                                         .channels = inputs[0].dim(3),
                                         .levels = static_cast<int>(points_.size()),
                                         .pointEnds = {}};
    std::partial_sum(points_.begin(), points_.end(), problem.pointEnds);
    return kernels::deformableAttention(problem, launch.outputs[0].data, launch.stream);
  }
};

// An op of its own, since TensorRT 8 would round an FP32 grid for one that took either type.
class HalfDeformableAttention final : public DeformableAttention {
  DataType positionType() const override { return DataType::Half; }
};

CatalogEntry const single(describe<DeformableAttention>("SurgeonDeformableAttention"));
CatalogEntry const half(describe<HalfDeformableAttention>("SurgeonHalfDeformableAttention"));

}  // namespace
}  // namespace trtsurgeon
