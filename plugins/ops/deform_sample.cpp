// The sampling of a deformable convolution. Inputs: the features, the offsets, and perhaps a mask.
#include "kernels/deform_sample.h"

#include "ops/op.h"

namespace trtsurgeon {
namespace {

constexpr int kLargest = 1 << 14;  // keeps kernel * dilation within 32 bits

class DeformSample final : public Op {
  std::array<int, 2> kernel_, strides_, dilations_;
  std::array<int, 2> pads_;  // top, left; the offsets' shape tells how many windows there are
  int offsetGroups_, masked_;

  void declare(AttributeTable& table) override {
    table.add("kernel_shape", kernel_, {1, kLargest});
    table.add("strides", strides_, {1, kLargest});
    table.add("dilations", dilations_, {1, kLargest});
    table.add("pads", pads_, {0, kLargest});
    table.add("offset_groups", offsetGroups_, {1, kLargest});
    table.add("masked", masked_, kFlag);
  }

  int inputCount() const override { return 2 + masked_; }

  Shapes outputShapes(Shapes const& inputs) const override {
    return {{inputs[0][0], inputs[0][1], inputs[1][2] * kernel_[0], inputs[1][3] * kernel_[1]}};
  }

  bool acceptsLast(Tensors const& tensors) const override {
    Tensor const& features = tensors[0];
    if (std::ssize(tensors) > inputCount()) return tensors.back().isLike(features);
    if (tensors.size() > 1) return tensors.back().is(DataType::Float);
    if (features.format == Format::Linear || offsetGroups_ == 1) return features.isFeatures();
    int const lanes = features.type == DataType::Half ? 8 : 4;
    return features.isFeatures() && features.rank() == 4 &&
           features.dims[1] % (offsetGroups_ * lanes) == 0;
  }

  void checkShapes(Tensors const& inputs) const override {
    requireShape(inputs[0], "the features", {-1, -1, -1, -1});
    int64_t const images = inputs[0].dims[0], channels = inputs[0].dims[1];
    int64_t const taps = int64_t{offsetGroups_} * kernel_[0] * kernel_[1];
    require(channels < 0 || channels % offsetGroups_ == 0, "offset_groups must divide the ",
            channels, " channels");
    requireShape(inputs[1], "the offsets", {images, 2 * taps, -1, -1});
    if (masked_) {
      requireShape(inputs[2], "the mask", {images, taps, inputs[1].dims[2], inputs[1].dims[3]});
    }
  }

  cudaError_t launch(Launch const& launch) const override {
    Tensors const& inputs = launch.inputs;
    auto const along = [&](int axis) {
      return kernels::WindowAxis{.input = inputs[0].dim(2 + axis),
                                 .windows = launch.outputs[0].dim(2 + axis) / kernel_[axis],
                                 .kernel = kernel_[axis],
                                 .stride = strides_[axis],
                                 .dilation = dilations_[axis],
                                 .padBefore = pads_[axis]};
    };
    kernels::DeformSample const problem{.features = inputs[0].features(),
                                        .y = along(0),
                                        .x = along(1),
                                        .offsetGroups = offsetGroups_,
                                        .offsets = inputs[1].as<float>(),
                                        .mask = masked_ ? inputs[2].as<float>() : nullptr};
    return kernels::deformSample(problem, inputs[0].data, launch.outputs[0].data, launch.stream);
  }
};

CatalogEntry const entry(describe<DeformSample>("SurgeonDeformSample"));

}  // namespace
}  // namespace trtsurgeon
