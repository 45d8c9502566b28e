// Inputs: the region's own, and then the weights. Those are halves, but come in pairs as INT32: a
// builder may store a constant of floats in another type, and convert it on every run.
#include <algorithm>

#include "chain/runner.h"
#include "chain/sizes.h"
#include "ops/frames.h"

namespace trtsurgeon {
namespace {

class Chain final : public Op {
  std::shared_ptr<chain::Plan const> plan_;

  void declare(AttributeTable& table) override {
    table.addWords("plan", [this](std::vector<int> const& words) {
      plan_ = std::make_shared<chain::Plan>(chain::readPlan(words));
    });
  }

  int inputCount() const override { return static_cast<int>(plan_->inputs.size()) + 1; }
  int outputCount() const override { return static_cast<int>(plan_->outputs.size()); }

  bool isFrames(int input) const {
    return input < inputCount() - 1 && plan_->steps[plan_->inputs[input]].as<chain::LoadFrames>();
  }

  bool isMaps(int input) const {
    auto const* const load = plan_->steps[plan_->inputs[input]].as<chain::Load>();
    return load && !load->isTokens;
  }

  // A placement's is that of FP32 maps.
  chain::Form formOf(int output) const {
    auto const* const store = plan_->steps[plan_->outputs.at(output)].as<chain::Store>();
    return store ? store->form : chain::Form::PlanarFloat;
  }

  DataType outputType(int output, std::span<DataType const>) const override {
    return formOf(output) == chain::Form::PlanarFloat ? DataType::Float : DataType::Half;
  }

  Shapes outputShapes(Shapes const& inputs) const override {
    return chain::outputShapesOf(*plan_, inputs);
  }

  bool acceptsLast(Tensors const& tensors) const override {
    Tensor const& last = tensors.back();
    int const position = static_cast<int>(tensors.size()) - 1, output = position - inputCount();
    if (output >= 0) {
      bool const isLinear = formOf(output) != chain::Form::ChannelsLast;
      return last.type == outputType(output, {}) &&
             last.format == (isLinear ? Format::Linear : Format::Hwc8);
    }
    if (position == inputCount() - 1) return last.is(DataType::Int32);
    if (isFrames(position)) return holdsBytes(last);
    if (!isMaps(position)) return last.is(DataType::Half);
    if (last.type != DataType::Half) return last.is(DataType::Float);
    // All half maps come alike, or the builder would time the chain for each combination.
    for (int input = 0; input < position; ++input) {
      if (isMaps(input) && tensors[input].type == DataType::Half)
        return last.isLike(tensors[input]);
    }
    return last.format == Format::Linear || last.format == Format::Hwc8;
  }

  void checkShapes(Tensors const& inputs) const override { chain::sizesOf(*plan_, inputs); }

  size_t workspaceBytes(Tensors const& inputs) const override {
    return chain::slotOffsets(*plan_, chain::sizesOf(*plan_, inputs)).back();
  }

  std::shared_ptr<Context> newContext() const override { return chain::newRunner(plan_); }

  cudaError_t launch(Launch const& launch) const override {
    chain::run(plan_, launch);
    return cudaSuccess;
  }
};

CatalogEntry const entry(describe<Chain>("SurgeonChain"));

}  // namespace
}  // namespace trtsurgeon
