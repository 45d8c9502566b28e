// The names of CUDA's that the ops' descriptors mention, so that they compile without the toolkit.
#pragma once

#define __host__
#define __device__

struct float4 {
  float x, y, z, w;
};

enum cudaError_t { cudaSuccess };
using cudaStream_t = struct CUstream_st*;

char const* cudaGetErrorString(cudaError_t);
cudaError_t cudaGetLastError();
