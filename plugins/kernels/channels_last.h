#pragma once

#include "kernels/tensor.h"

namespace trtsurgeon::kernels {

int64_t channelsLastPixelBytes(Features const& features);

// Copies planar maps to channels-last, with zeros in the padding channels.
cudaError_t toChannelsLast(Features const& features, Size size, void const* input, void* output,
                           cudaStream_t stream);

}  // namespace trtsurgeon::kernels
