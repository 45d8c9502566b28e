// What the NMSs share that decode a head's maps themselves.
#pragma once

#include "kernels/pyramid_nms.h"
#include "ops/detection_op.h"

namespace trtsurgeon {

class MapsNmsOp : public DetectionOp {
 public:
  // The inputs before the maps are FP32.
  explicit MapsNmsOp(int firstMap) : DetectionOp(4), firstMap_(firstMap) {}

 protected:
  virtual bool reads(Tensor const& map) const { return map.isFeatures(); }
  virtual kernels::PyramidNms problemOf(Tensors const& inputs) const = 0;

  void declare(AttributeTable& table) override {
    DetectionOp::declare(table);
    table.add("strides", strides_, kFinite, {1, kernels::kMaxLevels});
  }

  int levels() const { return static_cast<int>(strides_.size()); }

  kernels::PyramidNms withoutLevels(Tensors const& inputs, kernels::HeadCoding coding,
                                    int classes) const {
    kernels::PyramidNms problem{rules_, coding};
    for (int map = firstMap_; map < inputCount(); ++map) {
      problem.scores = inputs[map].features();  // which checks each
    }
    problem.scores.channels = classes;
    return problem;
  }

  // The next one, with the cells of this map.
  kernels::HeadLevel& addLevel(kernels::PyramidNms& problem, Tensor const& map) const {
    int64_t const pixels = int64_t{map.dim(2)} * map.dim(3);
    require(problem.anchors + pixels <= INT32_MAX / problem.scores.channels,
            "one image has over 2^31 - 1 scores");
    kernels::HeadLevel& level = problem.levels[problem.levelCount];
    level.width = map.dim(3);
    level.pixels = static_cast<int>(pixels);
    level.firstAnchor = problem.anchors;
    level.stride = strides_[problem.levelCount++];
    problem.anchors += level.pixels;
    return level;
  }

  static kernels::Plane planeOf(Tensor const& map, int first) {
    return {map.data, map.dim(1), first};
  }

 private:
  int firstMap_;
  std::vector<float> strides_;

  DataType outputType(int output, std::span<DataType const>) const final {
    bool const isWhole = output == kCounts || output == kClasses || output == kAnchors;
    return isWhole ? DataType::Int32 : DataType::Float;
  }

  bool acceptsLast(Tensors const& tensors) const final {
    Tensor const& last = tensors.back();
    int const place = static_cast<int>(tensors.size()) - 1;
    if (place < firstMap_) return last.is(DataType::Float);
    if (place < inputCount()) return reads(last) && last.isLike(tensors[firstMap_]);
    return last.is(outputType(place - inputCount(), {}));
  }

  size_t workspaceBytes(Tensors const& inputs) const final {
    return kernels::pyramidNmsWorkspace(problemOf(inputs));
  }

  cudaError_t launch(Launch const& launch) const final {
    kernels::PyramidNms problem = problemOf(launch.inputs);
    if (outputCount() > kOutputs) problem.keypoints = launch.outputs[kOutputs].as<float>();
    return kernels::pyramidNms(problem, detectionsOf(launch), launch.workspace, launch.stream);
  }
};

// Takes the maps only as half convolutions write them. TensorRT would time a choice on blank maps,
// where every score passes, and that work hides the cost of reformatting.
template <class Nms>
class OfHalfMaps final : public Nms {
  bool reads(Tensor const& map) const override {
    return map.type == DataType::Half && map.format == Format::Hwc8;
  }
  bool showsTypeOf(int) const override { return true; }
};

}  // namespace trtsurgeon
