// Presents any op as an IPluginV2DynamicExt.
#include <algorithm>

#include "tensorrt/adapters.h"
#include "tensorrt/layer.h"

namespace trtsurgeon {
namespace {

namespace v2 = abi::v2;

class PluginV2 final : public v2::Plugin {
 public:
  explicit PluginV2(std::shared_ptr<Layer const> layer)
      : layer_(std::move(layer)), stored_(toBytes(layer_->fields())) {}

  char const* getPluginType() const noexcept override { return layer_->type().name; }
  char const* getPluginVersion() const noexcept override { return layer_->type().version; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  void setPluginNamespace(char const*) noexcept override {}
  int32_t getNbOutputs() const noexcept override { return layer_->op().outputCount(); }

  size_t getSerializationSize() const noexcept override { return stored_.size(); }
  void serialize(void* buffer) const noexcept override {
    std::ranges::copy(stored_, static_cast<char*>(buffer));
  }

  void destroy() noexcept override { delete this; }
  Plugin* clone() const noexcept override {
    return layer_->guarded<Plugin*>(nullptr, [&] { return new PluginV2(layer_); });
  }

  void attachToContext(void*, void*, void*) noexcept override {
    context_ = layer_->guarded<std::shared_ptr<Context>>(nullptr,
                                                         [&] { return layer_->op().newContext(); });
  }
  void detachFromContext() noexcept override { context_.reset(); }

  DataType getOutputDataType(int32_t output, DataType const* inputs,
                             int32_t inputCount) const noexcept override {
    return layer_->guarded(DataType::Float,
                           [&] { return layer_->outputType(output, inputs, inputCount); });
  }

  abi::DimsExprs getOutputDimensions(int32_t output, abi::DimsExprs const* inputs,
                                     int32_t inputCount,
                                     v2::ExprBuilder& builder) noexcept override {
    return layer_->guarded(abi::DimsExprs{-1, {}}, [&] {
      return layer_->outputShapes(inputs, inputCount, builder).at(output);
    });
  }

  bool supportsFormatCombination(int32_t position, v2::TensorDesc const* tensors,
                                 int32_t inputCount, int32_t) noexcept override {
    bool const isHalfInput = position < inputCount && tensors[position].type == DataType::Half;
    if (isHalfInput && !layer_->op().showsTypeOf(position)) return false;
    return layer_->guarded(
        false, [&] { return layer_->acceptsLast(toTensors(tensors, position + 1), inputCount); });
  }

  size_t getWorkspaceSize(v2::TensorDesc const* inputs, int32_t inputCount, v2::TensorDesc const*,
                          int32_t) const noexcept override {
    return layer_->guarded(size_t{0},
                           [&] { return layer_->workspaceBytes(toTensors(inputs, inputCount)); });
  }

  int32_t enqueue(v2::TensorDesc const* inputDescs, v2::TensorDesc const* outputDescs,
                  void const* const* inputs, void* const* outputs, void* workspace,
                  cudaStream_t stream) noexcept override {
    return layer_->enqueue(inputDescs, outputDescs, inputs, outputs, workspace, stream,
                           context_.get());
  }

 private:
  std::shared_ptr<Layer const> layer_;
  std::vector<char> stored_;
  std::shared_ptr<Context> context_;
};

class CreatorV2 final : public v2::Creator {
 public:
  explicit CreatorV2(OpType const& type) : type_(type), names_(type) {}

  char const* getPluginName() const noexcept override { return type_.name; }
  char const* getPluginVersion() const noexcept override { return type_.version; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  void setPluginNamespace(char const*) noexcept override {}
  abi::FieldCollection const* getFieldNames() noexcept override { return names_.get(); }

  v2::Plugin* createPlugin(char const* layer,
                           abi::FieldCollection const* fields) noexcept override {
    return create(layer, [&] { return copyFields(fields); });
  }

  v2::Plugin* deserializePlugin(char const* layer, void const* data,
                                size_t size) noexcept override {
    return create(layer,
                  [&] { return fromBytes({static_cast<char const*>(data), data ? size : 0}); });
  }

 private:
  v2::Plugin* create(char const* layer, auto readFields) const noexcept {
    return guarded<v2::Plugin*>(type_, layer, nullptr, [&] {
      return new PluginV2(std::make_shared<Layer>(type_, layer, readFields()));
    });
  }

  OpType const& type_;
  FieldList names_;
};

}  // namespace

std::span<v2::Creator* const> creatorsV2() { return creatorsOfCatalog<v2::Creator, CreatorV2>(); }

}  // namespace trtsurgeon
