#pragma once

#include "kernels/tensor.h"

namespace trtsurgeon::kernels {

cudaError_t leakyRelu(Floats input, void* output, int64_t count, float slope, cudaStream_t stream);

}  // namespace trtsurgeon::kernels
