#include "kernels/letterbox.h"

#include <algorithm>

#include "ops/frames.h"
#include "ops/op.h"

namespace trtsurgeon {
namespace {

class Letterbox : public Op {
  enum Output { kImages, kPlacement, kOutputs };
  kernels::Size size_;
  int fit_, fill_, reverses_;
  std::array<float, 3> mean_, deviation_;

  void declare(AttributeTable& table) override {
    table.add("height", size_.height, {1, 1 << 14});
    table.add("width", size_.width, {1, 1 << 14});
    table.add("fit", fit_, {kernels::kCentred, kernels::kStretch});
    table.add("fill", fill_, {0, 255});
    table.add("reverse_channels", reverses_, kFlag);
    table.add("mean", mean_, kFinite);
    table.add("std", deviation_, kFinite);
  }

  void checkAttributes() const override {
    require(std::ranges::count(deviation_, 0.f) == 0, "attribute std must not hold 0");
  }

  int outputCount() const override { return kOutputs; }
  DataType outputType(int output, std::span<DataType const> inputs) const override {
    return output == kImages ? imageType(inputs[0]) : DataType::Float;
  }

  virtual DataType imageType(DataType frames) const { return frames; }
  virtual bool takesFrames(Tensor const& frames) const { return frames.isLinearFloats(); }

  Shapes outputShapes(Shapes const& inputs) const override {
    Extent const batch = inputs[0][0];
    return {{batch, batch.constant(3), batch.constant(size_.height), batch.constant(size_.width)},
            {batch.constant(6)}};
  }

  // With three channels, both formats are channels-last. First convolutions read one or the other.
  static int pixelLanes(Tensor const& images) {
    if (images.type != DataType::Half) return 0;
    return images.format == Format::Chw4 ? 4 : images.format == Format::Hwc8 ? 8 : 0;
  }

  bool acceptsLast(Tensors const& tensors) const override {
    Tensor const& last = tensors.back();
    switch (static_cast<int>(tensors.size()) - 1 - inputCount()) {
      case kImages:
        return last.type == imageType(tensors[0].type) &&
               (last.isLinearFloats() || pixelLanes(last) != 0);
      case kPlacement: return last.is(DataType::Float);
      default: return takesFrames(last);
    }
  }

  void checkShapes(Tensors const& inputs) const override { requireFrames(inputs[0]); }

  cudaError_t launch(Launch const& launch) const override {
    Tensor const& frames = launch.inputs[0];
    Tensor const& images = launch.outputs[kImages];
    int const lanes = pixelLanes(images);
    require(lanes == 0 || reinterpret_cast<uintptr_t>(images.data) % (2 * lanes) == 0,
            "a channels-last image must start on a multiple of a pixel's bytes");
    kernels::Preparation const preparation{size_,
                                           static_cast<kernels::Fit>(fit_),
                                           fill_,
                                           reverses_ != 0,
                                           {mean_[0], mean_[1], mean_[2]},
                                           {deviation_[0], deviation_[1], deviation_[2]}};
    return kernels::letterbox(
        letterboxOf(frames, preparation, images.floats().precision, {lanes, lanes}), frames.data,
        images.data, launch.outputs[kPlacement].as<float>(), {launch.stream});
  }
};

// An op of its own, since TensorRT 8 would cast the frames to half for one that took either type.
class LetterboxToHalf final : public Letterbox {
  DataType imageType(DataType) const override { return DataType::Half; }
  bool showsTypeOf(int) const override { return false; }
};

class LetterboxFromBytes final : public Letterbox {
  DataType imageType(DataType) const override { return DataType::Half; }
  bool takesFrames(Tensor const& frames) const override { return holdsBytes(frames); }
};

CatalogEntry const entry(describe<Letterbox>("SurgeonLetterbox"));
CatalogEntry const toHalf(describe<LetterboxToHalf>("SurgeonLetterboxToHalf"));
CatalogEntry const ofBytes(describe<LetterboxFromBytes>("SurgeonLetterboxFromBytes"));

}  // namespace
}  // namespace trtsurgeon
