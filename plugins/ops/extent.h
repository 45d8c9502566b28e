// Arithmetic on axis lengths that are not known until run time.
#pragma once

#include <cstdint>
#include <vector>

namespace trtsurgeon {

// Numbered as TensorRT numbers them.
enum class Arithmetic : int32_t {
  Sum = 0,
  Product = 1,
  Max = 2,
  Min = 3,
  Difference = 4,
  FloorDiv = 7,
  CeilDiv = 8,
};

using Expression = void const*;

// Each adapter puts its TensorRT's expression builder behind this.
class ExtentBuilder {
 public:
  virtual Expression constant(int64_t value) = 0;
  virtual Expression apply(Arithmetic operation, Expression left, Expression right) = 0;
  // A length that the op computes on the device and writes to one of its outputs.
  virtual Expression dataDependent(int output, Expression upperBound) = 0;

 protected:
  ~ExtentBuilder() = default;
};

class Extent {
 public:
  Extent(ExtentBuilder& builder, Expression expression)
      : builder_(&builder), expression_(expression) {}

  Expression expression() const { return expression_; }
  Extent constant(int64_t value) const { return {*builder_, builder_->constant(value)}; }
  Extent countedBy(int output) const {
    return {*builder_, builder_->dataDependent(output, expression_)};
  }

  // Each takes another extent or an integer.
  Extent operator+(auto other) const { return apply(Arithmetic::Sum, other); }
  Extent operator-(auto other) const { return apply(Arithmetic::Difference, other); }
  Extent operator*(auto other) const { return apply(Arithmetic::Product, other); }
  Extent atLeast(auto other) const { return apply(Arithmetic::Max, other); }
  Extent atMost(auto other) const { return apply(Arithmetic::Min, other); }
  Extent floorDiv(auto other) const { return apply(Arithmetic::FloorDiv, other); }
  Extent ceilDiv(auto other) const { return apply(Arithmetic::CeilDiv, other); }

 private:
  Extent apply(Arithmetic operation, Extent other) const {
    return {*builder_, builder_->apply(operation, expression_, other.expression_)};
  }
  Extent apply(Arithmetic operation, int64_t other) const {
    return apply(operation, constant(other));
  }

  ExtentBuilder* builder_;
  Expression expression_;
};

using Shape = std::vector<Extent>;
using Shapes = std::vector<Shape>;

}  // namespace trtsurgeon
