// What the launchers need to know about a tensor.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace trtsurgeon::kernels {

constexpr int kWarpSize = 32;

template <class A, class B>
__host__ __device__ constexpr A ceilDiv(A amount, B unit) {
  return (amount + unit - 1) / unit;
}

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

// Where a kernel is launched. An early one starts while the one before it runs, and waits for it
// on the device; see early_launch.cuh.
struct Queue {
  cudaStream_t stream;
  bool early = false;
};

// Values from one pixel to the next, in channels-last maps that are part of wider ones. 0 if not.
struct Pitches {
  int input = 0;
  int output = 0;
};

// Numbers that a kernel reads in either precision and works on in FP32.
struct Floats {
  void const* data;
  Precision precision;
};

}  // namespace trtsurgeon::kernels
