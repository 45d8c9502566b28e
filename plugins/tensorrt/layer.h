// An op with its attributes set, and all that both adapters do with one.
#pragma once

#include <cstdio>

#include "ops/op.h"
#include "tensorrt/abi.h"

namespace trtsurgeon {

// Runs `work` and returns its result, or reports what it threw and returns `onFailure`. TensorRT's
// logger has changed its layout between releases, so reports go to standard error.
template <class Result, class Work>
Result guarded(OpType const& type, char const* layer, Result onFailure, Work work) noexcept {
  try {
    return work();
  } catch (std::exception const& error) {
    std::fprintf(stderr, "trtsurgeon: %s '%s': %s\n", type.name, layer ? layer : "", error.what());
    return onFailure;
  }
}

// Fields in the form that TensorRT reads. They point into what they were made from.
class FieldList {
 public:
  explicit FieldList(OpType const& type);  // names and types alone
  explicit FieldList(Fields const& fields);
  FieldList(FieldList const&) = delete;

  abi::FieldCollection const* get() const { return &collection_; }

 private:
  std::vector<abi::PluginField> fields_;
  abi::FieldCollection collection_;
};

Fields copyFields(abi::FieldCollection const* collection);

template <class Length>
Tensor toTensor(abi::TensorDesc<Length> const& desc, abi::Dims<Length> const& dims) {
  require(dims.rank >= 0 && dims.rank <= abi::kMaxRank, "a tensor has rank ", dims.rank);
  return {desc.type, desc.format, {dims.lengths, dims.lengths + dims.rank}};
}

template <class Length>
Tensors toTensors(abi::TensorDesc<Length> const* descs, int count,
                  void const* const* data = nullptr) {
  Tensors tensors;
  for (int i = 0; i < count; ++i) {
    tensors.push_back(toTensor(descs[i], descs[i].dims));
    if (data) tensors.back().data = const_cast<void*>(data[i]);
  }
  return tensors;
}

template <class Length>
class TensorRtExtents final : public ExtentBuilder {
 public:
  explicit TensorRtExtents(abi::Handle<abi::ExprBuilder<Length>>& builder)
      : builder_(*builder.implementation) {}

  Expression constant(int64_t value) override {
    return builder_.constant(static_cast<Length>(value));
  }
  Expression apply(Arithmetic operation, Expression left, Expression right) override {
    return builder_.operation(operation, left, right);
  }
  Expression dataDependent(int output, Expression upperBound) override {
    require(sizeof(Length) == 8,
            "TensorRT 8 has no data-dependent plugin outputs; build with `trtsurgeon build`, or "
            "rewrite with `trtsurgeon replace --static`");
    // The length to tune for must not depend on another size tensor, and an expression does not
    // tell whether it does.
    Expression const typical = knownLength(upperBound) < 0 ? constant(1) : upperBound;
    return builder_.declareSizeTensor(output, typical, upperBound);
  }

  static int64_t knownLength(Expression expression) {
    auto const* const length =
        static_cast<abi::Handle<abi::DimensionExpr<Length>> const*>(expression)->implementation;
    return length->isConstant() ? length->getConstantValue() : -1;
  }

 private:
  abi::ExprBuilder<Length>& builder_;
};

// Never changes, so every clone of a plugin shares one.
class Layer {
 public:
  Layer(OpType const& type, char const* name, Fields fields);

  OpType const& type() const { return type_; }
  Op const& op() const { return *op_; }
  Fields const& fields() const { return fields_; }
  abi::FieldCollection const* fieldList() const { return fieldList_.get(); }

  template <class Result, class Work>
  Result guarded(Result onFailure, Work work) const noexcept {
    return trtsurgeon::guarded(type_, name_.c_str(), onFailure, work);
  }

  void checkInputs(Tensors const& inputs) const;
  DataType outputType(int output, DataType const* inputs, int inputCount) const;
  bool acceptsLast(Tensors const& tensors, int inputCount) const;
  size_t workspaceBytes(Tensors const& largestInputs) const;

  template <class Length>
  std::vector<abi::DimsExprs> outputShapes(abi::DimsExprs const* inputs, int inputCount,
                                           abi::Handle<abi::ExprBuilder<Length>>& builder) const {
    TensorRtExtents<Length> extents(builder);
    Shapes shapes(inputCount);
    Tensors known(inputCount);
    for (int i = 0; i < inputCount; ++i) {
      for (Expression const length : std::span(inputs[i].lengths, inputs[i].rank)) {
        shapes[i].emplace_back(extents, length);
        known[i].dims.push_back(extents.knownLength(length));
      }
    }
    checkInputs(known);
    std::vector<abi::DimsExprs> outputs;
    for (Shape const& shape : op_->outputShapes(shapes)) {
      abi::DimsExprs& output = outputs.emplace_back();
      for (Extent const& length : shape) output.lengths[output.rank++] = length.expression();
    }
    return outputs;
  }

  template <class Length>
  int32_t enqueue(abi::TensorDesc<Length> const* inputDescs,
                  abi::TensorDesc<Length> const* outputDescs, void const* const* inputs,
                  void* const* outputs, void* workspace, cudaStream_t stream,
                  Context* context) const noexcept {
    return guarded(1, [&] {
      launch({toTensors(inputDescs, op_->inputCount(), inputs),
              toTensors(outputDescs, op_->outputCount(), outputs), workspace, stream, context});
      return 0;
    });
  }

 private:
  void checkInputCount(size_t count) const;
  void launch(Launch const& launch) const;

  OpType const& type_;
  std::string name_;
  Fields fields_;
  FieldList fieldList_;
  std::unique_ptr<Op> op_;
};

}  // namespace trtsurgeon
