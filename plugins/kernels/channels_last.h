#pragma once

#include "kernels/roi_align.h"

namespace trtsurgeon::kernels {

int64_t channelsLastPixelBytes(Features const& features);

// Copies planar maps into the workspace as channels-last, with zeros in the padding channels, and
// returns the problem on those. Pixels that no ROI reads may be left out. `output` is that
// of the RoiAlign, and holds the marks of those pixels meanwhile.
RoiAlign toChannelsLast(RoiAlign const& problem, void* workspace, void* output,
                        cudaStream_t stream);

}  // namespace trtsurgeon::kernels
