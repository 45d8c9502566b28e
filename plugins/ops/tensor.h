// Tensors as an op sees them, whichever TensorRT calls it.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/tensor.h"

namespace trtsurgeon {

// Both enums use TensorRT's numbers, so that the adapters pass them through.
enum class DataType : int32_t { Float = 0, Half = 1, Int8 = 2, Int32 = 3, Bool = 4, Int64 = 8 };
enum class Format : int32_t {
  Linear = 0,
  Chw2 = 1,
  Hwc8 = 2,
  Chw4 = 3,
  Chw16 = 4,
  Chw32 = 5,
  Hwc = 8,
  Hwc16 = 11,
};

struct Tensor {
  DataType type;
  Format format;
  std::vector<int64_t> dims;  // -1 where not known yet
  void* data = nullptr;       // set for a launch

  int rank() const { return static_cast<int>(dims.size()); }
  int dim(int axis) const;  // throws beyond 32 bits
  int64_t volume(int fromAxis = 0) const;

  bool is(DataType wanted) const { return type == wanted && format == Format::Linear; }
  bool isLinearFloats() const { return is(DataType::Float) || is(DataType::Half); }
  bool isLike(Tensor const& other) const { return type == other.type && format == other.format; }
  bool isFeatures() const;  // in a type and layout that the feature kernels read
  bool hasWholePacks() const;

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
  kernels::Floats floats() const;
  kernels::Features features() const;
  kernels::Size mapSize() const { return {dim(2), dim(3)}; }
};

using Tensors = std::vector<Tensor>;

// Throws unless `tensor` has this shape. A -1 on either side matches any length.
void requireShape(Tensor const& tensor, char const* name, std::vector<int64_t> const& shape);

// Throws unless `tensor` holds one value.
void requireScalar(Tensor const& tensor, char const* name);

}  // namespace trtsurgeon
