// The plugin interface of TensorRT 10, 11 and RTX. See abi.h.
#pragma once

#include "tensorrt/abi.h"

namespace trtsurgeon::abi::v3 {

using TensorDesc = abi::TensorDesc<int64_t>;
using ExprBuilder = Handle<abi::ExprBuilder<int64_t>>;

struct DynamicTensorDesc {
  TensorDesc desc;
  Dims<int64_t> min;
  Dims<int64_t> max;
  Dims<int64_t> opt;
};

enum class Capability : int32_t { Core = 0, Build = 1, Runtime = 2 };
enum class Phase : int32_t { Build = 0, Runtime = 1 };

struct InterfaceInfo {
  char const* kind;
  int32_t major = 1;
  int32_t minor = 0;
};

struct Versioned {
  virtual int32_t getAPILanguage() const noexcept { return 0; }  // C++
  virtual InterfaceInfo getInterfaceInfo() const noexcept = 0;
  virtual ~Versioned() = default;
};

struct Plugin : Versioned {
  InterfaceInfo getInterfaceInfo() const noexcept final { return {"PLUGIN"}; }
  virtual Versioned* getCapabilityInterface(Capability capability) noexcept = 0;
  virtual Plugin* clone() noexcept = 0;
};

struct Core : Versioned {
  InterfaceInfo getInterfaceInfo() const noexcept final { return {"PLUGIN_V3ONE_CORE"}; }
  virtual char const* getPluginName() const noexcept = 0;
  virtual char const* getPluginVersion() const noexcept = 0;
  virtual char const* getPluginNamespace() const noexcept { return ""; }
};

struct Build : Versioned {
  InterfaceInfo getInterfaceInfo() const noexcept final { return {"PLUGIN_V3ONE_BUILD"}; }
  virtual int32_t configurePlugin(DynamicTensorDesc const* inputs, int32_t inputCount,
                                  DynamicTensorDesc const* outputs,
                                  int32_t outputCount) noexcept = 0;
  virtual int32_t getOutputDataTypes(DataType* outputs, int32_t outputCount, DataType const* inputs,
                                     int32_t inputCount) const noexcept = 0;
  virtual int32_t getOutputShapes(DimsExprs const* inputs, int32_t inputCount,
                                  DimsExprs const* shapeInputs, int32_t shapeInputCount,
                                  DimsExprs* outputs, int32_t outputCount,
                                  ExprBuilder& builder) noexcept = 0;
  virtual bool supportsFormatCombination(int32_t position, DynamicTensorDesc const* tensors,
                                         int32_t inputCount, int32_t outputCount) noexcept = 0;
  virtual int32_t getNbOutputs() const noexcept = 0;
  virtual size_t getWorkspaceSize(DynamicTensorDesc const* inputs, int32_t inputCount,
                                  DynamicTensorDesc const* outputs,
                                  int32_t outputCount) const noexcept = 0;
  virtual int32_t getValidTactics(int32_t*, int32_t) noexcept { return 0; }
  virtual int32_t getNbTactics() noexcept { return 0; }
  virtual char const* getTimingCacheID() noexcept = 0;
  virtual int32_t getFormatCombinationLimit() noexcept { return 100; }
  virtual char const* getMetadataString() noexcept { return nullptr; }
};

struct Runtime : Versioned {
  InterfaceInfo getInterfaceInfo() const noexcept final { return {"PLUGIN_V3ONE_RUNTIME"}; }
  virtual int32_t setTactic(int32_t) noexcept { return 0; }
  virtual int32_t onShapeChange(TensorDesc const* inputs, int32_t inputCount,
                                TensorDesc const* outputs, int32_t outputCount) noexcept = 0;
  virtual int32_t enqueue(TensorDesc const* inputDescs, TensorDesc const* outputDescs,
                          void const* const* inputs, void* const* outputs, void* workspace,
                          cudaStream_t stream) noexcept = 0;
  virtual Plugin* attachToContext(void* context) noexcept = 0;
  virtual FieldCollection const* getFieldsToSerialize() noexcept = 0;
};

struct Creator : Versioned {
  InterfaceInfo getInterfaceInfo() const noexcept final { return {"PLUGIN CREATOR_V3ONE"}; }
  virtual Plugin* createPlugin(char const* layer, FieldCollection const* fields,
                               Phase phase) noexcept = 0;
  virtual FieldCollection const* getFieldNames() noexcept = 0;
  virtual char const* getPluginName() const noexcept = 0;
  virtual char const* getPluginVersion() const noexcept = 0;
  virtual char const* getPluginNamespace() const noexcept { return ""; }
};

}  // namespace trtsurgeon::abi::v3
