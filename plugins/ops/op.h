// What an op tells the adapters. Once its attributes are set it never changes, so any number of
// execution contexts can share it.
#pragma once

#include <memory>

#include "ops/attributes.h"
#include "ops/extent.h"
#include "ops/tensor.h"

namespace trtsurgeon {

inline void requireSuccess(cudaError_t status) {
  if (status != cudaSuccess) fail("CUDA failed: ", cudaGetErrorString(status));
}

// What an op keeps for one execution context, which one thread uses at a time.
struct Context {
  virtual ~Context() = default;
};

struct Launch {
  Tensors const& inputs;
  Tensors const& outputs;
  void* workspace;
  cudaStream_t stream;
  Context* context;  // null while a builder times the op
};

class Op {
 public:
  virtual ~Op() = default;

  virtual void declare(AttributeTable& table) = 0;
  // Throws if attributes that are each in range do not fit together.
  virtual void checkAttributes() const {}

  virtual int inputCount() const { return 1; }
  virtual int outputCount() const { return 1; }
  virtual DataType outputType(int /*output*/, std::span<DataType const> inputs) const {
    return inputs[0];
  }
  virtual Shapes outputShapes(Shapes const& inputs) const = 0;
  // `tensors` holds inputs and then outputs, up to the one to judge; the earlier ones are settled.
  virtual bool acceptsLast(Tensors const& tensors) const = 0;
  // Whether an output has this input's type. TensorRT 8 lets only output types be pinned, and
  // would round any other input to half if that timed faster; so there it is offered FP32 alone.
  virtual bool showsTypeOf(int /*input*/) const { return true; }
  // Throws on a wrong rank or length. Lengths may be -1.
  virtual void checkShapes(Tensors const& inputs) const = 0;

  // Asked for the largest inputs, so it must not shrink as they grow.
  virtual size_t workspaceBytes(Tensors const& /*inputs*/) const { return 0; }
  virtual std::shared_ptr<Context> newContext() const { return nullptr; }
  virtual cudaError_t launch(Launch const& launch) const = 0;
};

// For ops that take one batch of feature maps and give another of the same type and layout.
class FeatureOp : public Op {
 public:
  bool acceptsLast(Tensors const& tensors) const override {
    return tensors.size() == 1 ? tensors[0].isFeatures() : tensors.back().isLike(tensors[0]);
  }
  void checkShapes(Tensors const& inputs) const override {
    requireShape(inputs[0], "the input", {-1, -1, -1, -1});
  }
};

struct OpType {
  char const* name;
  char const* version;
  std::unique_ptr<Op> (*make)();
};

std::span<OpType const* const> catalog();

// A descriptor's file holds one of these, which enters it in the catalog.
struct CatalogEntry : OpType {
  explicit CatalogEntry(OpType type);
};

template <class Descriptor>
OpType describe(char const* name, char const* version = "1") {
  return {name, version, []() -> std::unique_ptr<Op> { return std::make_unique<Descriptor>(); }};
}

}  // namespace trtsurgeon
