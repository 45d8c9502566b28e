// Inputs: each level's map of box sides, then each level's map of class logits.
#include "kernels/pyramid_nms.h"

#include "ops/detection_op.h"

namespace trtsurgeon {
namespace {

class PyramidNms : public DetectionOp {
 public:
  PyramidNms() : DetectionOp(4) {}

 private:
  std::vector<float> strides_;

  void declare(AttributeTable& table) override {
    DetectionOp::declare(table);
    table.add("strides", strides_, kFinite, {1, kernels::kMaxLevels});
  }

  int levels() const { return static_cast<int>(strides_.size()); }
  int inputCount() const override { return 2 * levels(); }

  DataType outputType(int output, std::span<DataType const>) const override {
    return output == kOutBoxes || output == kOutScores ? DataType::Float : DataType::Int32;
  }

  virtual bool reads(Tensor const& map) const { return map.isFeatures(); }

  bool acceptsLast(Tensors const& tensors) const override {
    Tensor const& last = tensors.back();
    int const output = static_cast<int>(tensors.size()) - 1 - inputCount();
    return output < 0 ? reads(last) && last.isLike(tensors[0]) : last.is(outputType(output, {}));
  }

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

  kernels::PyramidNms problemOf(Tensors const& inputs) const {
    kernels::PyramidNms problem{rules_, {}, inputs[0].dim(1) / 4, 0, levels(), {}};
    for (Tensor const& map : inputs) problem.logits = map.features();  // which checks each
    for (int level = 0; level < levels(); ++level) {
      Tensor const& logits = inputs[levels() + level];
      int64_t const pixels = int64_t{logits.dim(2)} * logits.dim(3);
      require(problem.anchors + pixels <= INT32_MAX / problem.logits.channels,
              "one image has over 2^31 - 1 scores");
      problem.levels[level] = {inputs[level].data,       logits.data,     logits.dim(3),
                               static_cast<int>(pixels), problem.anchors, strides_[level]};
      problem.anchors += pixels;
    }
    return problem;
  }

  size_t workspaceBytes(Tensors const& inputs) const override {
    return kernels::pyramidNmsWorkspace(problemOf(inputs));
  }

  cudaError_t launch(Launch const& launch) const override {
    return kernels::pyramidNms(problemOf(launch.inputs), detectionsOf(launch), launch.workspace,
                               launch.stream);
  }
};

// Takes the maps only as half convolutions write them. TensorRT would time a choice on blank maps,
// where every score passes, and that work hides the cost of reformatting.
class HalfPyramidNms final : public PyramidNms {
  bool reads(Tensor const& map) const override {
    return map.type == DataType::Half && map.format == Format::Hwc8;
  }
};

CatalogEntry const entry(describe<PyramidNms>("SurgeonPyramidNms"));
CatalogEntry const half(describe<HalfPyramidNms>("SurgeonHalfPyramidNms"));

}  // namespace
}  // namespace trtsurgeon
