// Presents any op as an IPluginV3.
#include <algorithm>

#include "tensorrt/adapters.h"
#include "tensorrt/layer.h"

namespace trtsurgeon {
namespace {

namespace v3 = abi::v3;

Tensors declaredTensors(v3::DynamicTensorDesc const* descs, int count) {
  Tensors tensors;
  for (int i = 0; i < count; ++i) tensors.push_back(toTensor(descs[i].desc, descs[i].desc.dims));
  return tensors;
}

Tensors largestTensors(v3::DynamicTensorDesc const* descs, int count) {
  Tensors tensors;
  for (int i = 0; i < count; ++i) tensors.push_back(toTensor(descs[i].desc, descs[i].max));
  return tensors;
}

// Layers with equal attributes run equally fast, so the builder need time only one of them.
std::string timingKey(Fields const& fields) {
  std::string key;
  for (Field const& field : fields) {
    key += field.name;
    for (uint32_t const bits : field.values) key.append(",").append(std::to_string(bits));
  }
  constexpr size_t kLongest = 1023;  // that TensorRT takes
  return key.size() <= kLongest ? key : std::to_string(std::hash<std::string>{}(key));
}

class PluginV3 final : public v3::Plugin, v3::Core, v3::Build, v3::Runtime {
 public:
  explicit PluginV3(std::shared_ptr<Layer const> layer, std::shared_ptr<Context> context = nullptr)
      : layer_(std::move(layer)),
        timingKey_(timingKey(layer_->fields())),
        context_(std::move(context)) {}

  v3::Versioned* getCapabilityInterface(v3::Capability capability) noexcept override {
    switch (capability) {
      case v3::Capability::Core: return static_cast<Core*>(this);
      case v3::Capability::Build: return static_cast<Build*>(this);
      case v3::Capability::Runtime: return static_cast<Runtime*>(this);
    }
    return nullptr;
  }

  Plugin* clone() noexcept override {
    return layer_->guarded<Plugin*>(nullptr, [&] { return new PluginV3(layer_); });
  }
  Plugin* attachToContext(void*) noexcept override {
    return layer_->guarded<Plugin*>(
        nullptr, [&] { return new PluginV3(layer_, layer_->op().newContext()); });
  }

  char const* getPluginName() const noexcept override { return layer_->type().name; }
  char const* getPluginVersion() const noexcept override { return layer_->type().version; }
  int32_t getNbOutputs() const noexcept override { return layer_->op().outputCount(); }
  char const* getTimingCacheID() noexcept override { return timingKey_.c_str(); }
  abi::FieldCollection const* getFieldsToSerialize() noexcept override {
    return layer_->fieldList();
  }

  int32_t getOutputDataTypes(DataType* outputs, int32_t outputCount, DataType const* inputs,
                             int32_t inputCount) const noexcept override {
    return status([&] {
      for (int i = 0; i < outputCount; ++i) outputs[i] = layer_->outputType(i, inputs, inputCount);
    });
  }

  int32_t getOutputShapes(abi::DimsExprs const* inputs, int32_t inputCount, abi::DimsExprs const*,
                          int32_t, abi::DimsExprs* outputs, int32_t outputCount,
                          v3::ExprBuilder& builder) noexcept override {
    return status([&] {
      auto const shapes = layer_->outputShapes(inputs, inputCount, builder);
      for (int i = 0; i < outputCount; ++i) outputs[i] = shapes.at(i);
    });
  }

  bool supportsFormatCombination(int32_t position, v3::DynamicTensorDesc const* tensors,
                                 int32_t inputCount, int32_t) noexcept override {
    return layer_->guarded(false, [&] {
      return layer_->acceptsLast(declaredTensors(tensors, position + 1), inputCount);
    });
  }

  int32_t configurePlugin(v3::DynamicTensorDesc const* inputs, int32_t inputCount,
                          v3::DynamicTensorDesc const*, int32_t) noexcept override {
    return status([&] {
      layer_->checkInputs(declaredTensors(inputs, inputCount));
      // getWorkspaceSize has no way to fail, so a size that it would refuse is refused here.
      layer_->workspaceBytes(largestTensors(inputs, inputCount));
    });
  }

  size_t getWorkspaceSize(v3::DynamicTensorDesc const* inputs, int32_t inputCount,
                          v3::DynamicTensorDesc const*, int32_t) const noexcept override {
    return layer_->guarded(
        size_t{0}, [&] { return layer_->workspaceBytes(largestTensors(inputs, inputCount)); });
  }

  int32_t onShapeChange(v3::TensorDesc const* inputs, int32_t inputCount, v3::TensorDesc const*,
                        int32_t) noexcept override {
    return status([&] { layer_->checkInputs(toTensors(inputs, inputCount)); });
  }

  int32_t enqueue(v3::TensorDesc const* inputDescs, v3::TensorDesc const* outputDescs,
                  void const* const* inputs, void* const* outputs, void* workspace,
                  cudaStream_t stream) noexcept override {
    return layer_->enqueue(inputDescs, outputDescs, inputs, outputs, workspace, stream,
                           context_.get());
  }

 private:
  template <class Work>
  int32_t status(Work work) const noexcept {
    return layer_->guarded(-1, [&] {
      work();
      return 0;
    });
  }

  std::shared_ptr<Layer const> layer_;
  std::string timingKey_;
  std::shared_ptr<Context> context_;
};

class CreatorV3 final : public v3::Creator {
 public:
  explicit CreatorV3(OpType const& type) : type_(type), names_(type) {}

  char const* getPluginName() const noexcept override { return type_.name; }
  char const* getPluginVersion() const noexcept override { return type_.version; }
  abi::FieldCollection const* getFieldNames() noexcept override { return names_.get(); }

  // Engines store the same fields that the parser passes, so both phases read them alike.
  v3::Plugin* createPlugin(char const* layer, abi::FieldCollection const* fields,
                           v3::Phase) noexcept override {
    return guarded<v3::Plugin*>(type_, layer, nullptr, [&] {
      return new PluginV3(std::make_shared<Layer>(type_, layer, copyFields(fields)));
    });
  }

 private:
  OpType const& type_;
  FieldList names_;
};

}  // namespace

std::span<v3::Creator* const> creatorsV3() { return creatorsOfCatalog<v3::Creator, CreatorV3>(); }

}  // namespace trtsurgeon
