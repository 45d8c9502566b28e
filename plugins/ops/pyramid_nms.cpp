// Inputs: each level's map of box sides, then each level's map of class logits.
#include "ops/maps_nms_op.h"

namespace trtsurgeon {
namespace {

class PyramidNms : public MapsNmsOp {
 public:
  PyramidNms() : MapsNmsOp(0) {}

 private:
  int inputCount() const override { return 2 * levels(); }

  void checkShapes(Tensors const& inputs) const override {
    for (Tensor const& map : inputs) requireShape(map, "each map", {-1, -1, -1, -1});
    int64_t const images = inputs[0].dims[0], sides = inputs[0].dims[1];
    int64_t const classes = inputs[levels()].dims[1];
    require(sides < 0 || (sides > 0 && sides % 4 == 0),
            "the sides need the same number of bins each, and have ", sides, " channels in all");
    require(classes != 0, "the logits hold no class");
    for (int level = 0; level < levels(); ++level) {
      auto const& dims = inputs[level].dims;
      requireShape(inputs[level], "each level's sides", {images, sides, -1, -1});
      requireShape(inputs[levels() + level], "each level's logits",
                   {images, classes, dims[2], dims[3]});
    }
  }

  kernels::PyramidNms problemOf(Tensors const& inputs) const override {
    int const bins = inputs[0].dim(1) / 4;
    auto problem = withoutLevels(inputs, {.bins = bins}, inputs[levels()].dim(1));
    for (int index = 0; index < levels(); ++index) {
      Tensor const& logits = inputs[levels() + index];
      kernels::HeadLevel& level = addLevel(problem, logits);
      level.scores = planeOf(logits, 0);
      for (int side = 0; side < 4; ++side) level.box[side] = planeOf(inputs[index], side * bins);
    }
    return problem;
  }
};

CatalogEntry const entry(describe<PyramidNms>("SurgeonPyramidNms"));
CatalogEntry const half(describe<OfHalfMaps<PyramidNms>>("SurgeonHalfPyramidNms"));

}  // namespace
}  // namespace trtsurgeon
