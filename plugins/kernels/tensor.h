// What the launchers need to know about a tensor.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace trtsurgeon::kernels {

enum class Precision { Single, Half };

// ChannelsLast rounds the channels of each pixel up to a multiple of 16 bytes.
enum class Layout { Planar, ChannelsLast };

struct Size {
  int height;
  int width;
};

// A batch of feature maps, less the size of each map.
struct Features {
  Precision precision;
  Layout layout;
  int batch;
  int channels;
};

// Numbers that a kernel reads in either precision and works on in FP32.
struct Floats {
  void const* data;
  Precision precision;
};

}  // namespace trtsurgeon::kernels
