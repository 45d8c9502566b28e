// The binary layout of what TensorRT and its plugins exchange, in every version that we support.
// TensorRT's pip packages ship no headers, so the few layouts that we use are declared here.
// The order of members and virtual functions is the contract; tests/plugins/test_abi.py checks it.
#pragma once

#include "ops/extent.h"
#include "ops/fields.h"
#include "ops/tensor.h"

namespace trtsurgeon::abi {

constexpr int kMaxRank = 8;

struct PluginField {
  char const* name;
  void const* data;
  FieldType type;
  int32_t length;
};

struct FieldCollection {
  int32_t count;
  PluginField const* fields;
};

// Length is int32_t in TensorRT 8 and int64_t from 10 on.
template <class Length>
struct Dims {
  int32_t rank;
  Length lengths[kMaxRank];
};

template <class Length>
struct TensorDesc {
  Dims<Length> dims;
  DataType type;
  Format format;
  float scale;
};

struct DimsExprs {
  int32_t rank;
  Expression lengths[kMaxRank];
};

// TensorRT hands out objects that hold a table pointer and then a pointer to what does the work.
template <class Implementation>
struct Handle {
  void const* table;
  Implementation* implementation;
};

template <class Length>
struct DimensionExpr {
  virtual ~DimensionExpr() = default;
  virtual bool isConstant() const = 0;
  virtual Length getConstantValue() const = 0;
};

template <class Length>
struct ExprBuilder {
  virtual ~ExprBuilder() = default;
  virtual Expression constant(Length value) = 0;
  virtual Expression operation(Arithmetic operation, Expression left, Expression right) = 0;
  // From TensorRT 10 on.
  virtual Expression declareSizeTensor(int32_t output, Expression typical, Expression most) = 0;
};

}  // namespace trtsurgeon::abi
