// Division by a number that the host knows, as a multiplication and a shift.
#pragma once

#include "kernels/tensor.h"

namespace trtsurgeon::kernels::steps {

struct Quotient {
  int whole, rest;
};

class Divisor {
 public:
  Divisor(int value = 1) : value_(value) {
    while ((int64_t{1} << shift_) < value) ++shift_;
    factor_ = static_cast<uint32_t>((((uint64_t{1} << shift_) - value) << 32) / value + 1);
  }

  __host__ __device__ int value() const { return value_; }

  // Of a number from 0 to 2^31 - 1.
  __host__ __device__ Quotient divide(int number) const {
    auto const high =
        static_cast<uint32_t>(uint64_t{factor_} * static_cast<uint32_t>(number) >> 32);
    int const whole = static_cast<int>((high + number) >> shift_);
    return {whole, number - whole * value_};
  }

 private:
  int value_;
  int shift_ = 0;
  uint32_t factor_;
};

}  // namespace trtsurgeon::kernels::steps
