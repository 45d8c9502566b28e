// The plugin interface of TensorRT 8.5 and 8.6. See abi.h.
#pragma once

#include "tensorrt/abi.h"

namespace trtsurgeon::abi::v2 {

using TensorDesc = abi::TensorDesc<int32_t>;
using ExprBuilder = Handle<abi::ExprBuilder<int32_t>>;

struct DynamicTensorDesc {
  TensorDesc desc;
  Dims<int32_t> min;
  Dims<int32_t> max;
};

constexpr int32_t kVersion = 8503;
constexpr int32_t kDynamicExtTag = 3 << 24;

// IPluginV2DynamicExt with its two bases, which form a single table. Functions named implicit...
// belong to networks with an implicit batch and are never called on a plugin with this tag.
struct Plugin {
  virtual int32_t getTensorRTVersion() const noexcept { return kDynamicExtTag | kVersion; }
  virtual char const* getPluginType() const noexcept = 0;
  virtual char const* getPluginVersion() const noexcept = 0;
  virtual int32_t getNbOutputs() const noexcept = 0;
  virtual Dims<int32_t> implicitGetOutputDimensions() noexcept { return {-1, {}}; }
  virtual bool implicitSupportsFormat() const noexcept { return false; }
  virtual void implicitConfigureWithFormat() noexcept {}
  virtual int32_t initialize() noexcept { return 0; }
  virtual void terminate() noexcept {}
  virtual size_t implicitGetWorkspaceSize() const noexcept { return 0; }
  virtual int32_t implicitEnqueue() noexcept { return 1; }
  virtual size_t getSerializationSize() const noexcept = 0;
  virtual void serialize(void* buffer) const noexcept = 0;
  virtual void destroy() noexcept = 0;
  virtual Plugin* clone() const noexcept = 0;
  virtual void setPluginNamespace(char const* name) noexcept = 0;
  virtual char const* getPluginNamespace() const noexcept = 0;
  virtual ~Plugin() = default;

  virtual DataType getOutputDataType(int32_t output, DataType const* inputs,
                                     int32_t inputCount) const noexcept = 0;
  virtual bool implicitIsOutputBroadcastAcrossBatch() const noexcept { return false; }
  virtual bool implicitCanBroadcastInputAcrossBatch() const noexcept { return true; }
  virtual void implicitConfigurePlugin() noexcept {}
  virtual void attachToContext(void*, void*, void*) noexcept {}
  virtual void detachFromContext() noexcept {}

  virtual DimsExprs getOutputDimensions(int32_t output, DimsExprs const* inputs, int32_t inputCount,
                                        ExprBuilder& builder) noexcept = 0;
  virtual bool supportsFormatCombination(int32_t position, TensorDesc const* tensors,
                                         int32_t inputCount, int32_t outputCount) noexcept = 0;
  virtual void configurePlugin(DynamicTensorDesc const*, int32_t, DynamicTensorDesc const*,
                               int32_t) noexcept {}
  virtual size_t getWorkspaceSize(TensorDesc const* inputs, int32_t inputCount,
                                  TensorDesc const* outputs,
                                  int32_t outputCount) const noexcept = 0;
  virtual int32_t enqueue(TensorDesc const* inputDescs, TensorDesc const* outputDescs,
                          void const* const* inputs, void* const* outputs, void* workspace,
                          cudaStream_t stream) noexcept = 0;
};

struct Creator {
  virtual int32_t getTensorRTVersion() const noexcept { return kVersion; }
  virtual char const* getPluginName() const noexcept = 0;
  virtual char const* getPluginVersion() const noexcept = 0;
  virtual FieldCollection const* getFieldNames() noexcept = 0;
  virtual Plugin* createPlugin(char const* layer, FieldCollection const* fields) noexcept = 0;
  virtual Plugin* deserializePlugin(char const* layer, void const* data, size_t size) noexcept = 0;
  virtual void setPluginNamespace(char const* name) noexcept = 0;
  virtual char const* getPluginNamespace() const noexcept = 0;
  virtual ~Creator() = default;
};

}  // namespace trtsurgeon::abi::v2
