#include "kernels/max_pool.h"

#include <algorithm>

#include "ops/op.h"

namespace trtsurgeon {
namespace {

enum AutoPad { kExplicit, kSameUpper, kSameLower };
constexpr int kLargest = 1 << 14;  // keeps kernel * dilation and every position within 32 bits

class MaxPool final : public FeatureOp {
  std::array<int, 2> kernel_, strides_, dilations_;
  std::array<int, 4> pads_, zeros_;  // top, left, bottom, right
  int autoPad_, ceilMode_;
  float alpha_;

  void declare(AttributeTable& table) override {
    table.add("kernel_shape", kernel_, {1, kLargest});
    table.add("strides", strides_, {1, kLargest});
    table.add("dilations", dilations_, {1, kLargest});
    table.add("pads", pads_, {0, kLargest});
    table.add("zero_pads", zeros_, {0, kLargest});
    table.add("auto_pad", autoPad_, {kExplicit, kSameLower});
    table.add("ceil_mode", ceilMode_, kFlag);
    table.add("alpha", alpha_, kFinite);
  }

  void checkAttributes() const override {
    for (int side = 0; side < 4; ++side) {
      require(pads_[side] < kernel_[side % 2], "pads must be smaller than the kernel");
      require(autoPad_ == kExplicit || pads_[side] == 0, "pads must be 0 beside auto_pad");
    }
  }

  // onnxruntime's count of windows, which is not always the one that ONNX infers.
  Extent outputLength(Extent input, int axis) const {
    int const stride = strides_[axis];
    Extent const length = input + (zeros_[axis] + zeros_[axis + 2]);
    Extent const padded =
        autoPad_ == kExplicit
            ? length + (pads_[axis] + pads_[axis + 2])
            : ((length.ceilDiv(stride) - 1) * stride + kernel_[axis]).atLeast(length);
    int const window = (kernel_[axis] - 1) * dilations_[axis] + 1;
    Extent const room = padded.atLeast(window) - window;
    Extent const lack = input.constant(window) - padded.atMost(window);
    Extent const steps = (ceilMode_ ? room.ceilDiv(stride) : room.floorDiv(stride));
    Extent const windows = (steps - lack.floorDiv(stride) + 1).atLeast(0);
    // Rounding up adds no window that starts beyond the input.
    return ceilMode_ ? windows.atMost((length + pads_[axis]).ceilDiv(stride)) : windows;
  }

  Shapes outputShapes(Shapes const& inputs) const override {
    Shape const& input = inputs[0];
    return {{input[0], input[1], outputLength(input[2], 0), outputLength(input[3], 1)}};
  }

  int padBefore(int input, int axis) const {
    if (autoPad_ == kExplicit) return pads_[axis];
    int const length = input + zeros_[axis] + zeros_[axis + 2];
    int const total = std::max(kernel_[axis] - 1 - (length - 1) % strides_[axis], 0);
    return (total + (autoPad_ == kSameLower)) / 2;
  }

  cudaError_t launch(Launch const& launch) const override {
    Tensor const& input = launch.inputs[0];
    Tensor const& output = launch.outputs[0];
    auto const along = [&](int axis) {
      int const length = input.dim(2 + axis);
      return kernels::PoolAxis{.input = length,
                               .output = output.dim(2 + axis),
                               .kernel = kernel_[axis],
                               .stride = strides_[axis],
                               .dilation = dilations_[axis],
                               .padBefore = padBefore(length, axis),
                               .zerosBefore = zeros_[axis],
                               .zerosAfter = zeros_[axis + 2]};
    };
    return kernels::maxPool({input.features(), along(0), along(1), alpha_}, input.data, output.data,
                            {launch.stream});
  }
};

CatalogEntry const entry(describe<MaxPool>("SurgeonMaxPool"));

}  // namespace
}  // namespace trtsurgeon
