// The instructions of compute capability 8.0 that the steps use. Older cards get code without
// them, which is never launched.
#pragma once

#include "kernels/common.cuh"

#if __CUDA_ARCH__ >= 800
#define TRTSURGEON_PTX(...) asm volatile(__VA_ARGS__)
#else
#define TRTSURGEON_PTX(...) __trap()
#endif

namespace trtsurgeon::kernels::steps {

// Has a value worked out here, where the compiler would put that off until it is used.
template <class T>
__device__ void workOutNow(T& value) {
  if constexpr (sizeof value == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
}

__device__ inline unsigned sharedAddress(void const* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// 16 bytes to shared memory, or else zeros. The condition is in here so that it needs no branch.
__device__ inline void startCopy(bool isWanted, unsigned target, void const* source,
                                 bool isReal = true) {
  TRTSURGEON_PTX(
      "{.reg .pred p, z; setp.ne.b32 p, %0, 0; setp.eq.b32 z, %3, 0;"
      "@p cp.async.cg.shared.global [%1], [%2], 16, z;}" ::"r"(int{isWanted}),
      "r"(target), "l"(source), "r"(int{isReal}));
}

// These have no branch either. A read that is not wanted gives zeros.
__device__ inline uint2 readIf(bool isWanted, void const* source) {
  uint2 bits{};
  asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.v2.b32 {%0, %1}, [%3];}"
               : "+r"(bits.x), "+r"(bits.y)
               : "r"(int{isWanted}), "l"(source));
  return bits;
}

__device__ inline uint4 readConstantIf(bool isWanted, void const* source) {
  uint4 bits{};
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %4, 0; @p ld.global.nc.v4.b32 {%0, %1, %2, %3}, [%5];}"
      : "+r"(bits.x), "+r"(bits.y), "+r"(bits.z), "+r"(bits.w)
      : "r"(int{isWanted}), "l"(source));
  return bits;
}

__device__ inline void writeIf(bool isWanted, void* target, uint2 bits) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v2.b32 [%1], {%2, %3};}" ::"r"(
                   int{isWanted}),
               "l"(target), "r"(bits.x), "r"(bits.y));
}

__device__ inline void closeCopyGroup() { TRTSURGEON_PTX("cp.async.commit_group;" :: : "memory"); }

template <int kGroups>
__device__ void awaitAllCopiesBut() {
  TRTSURGEON_PTX("cp.async.wait_group %0;" ::"n"(kGroups) : "memory");
}

// Four matrices of 8x8 halves. Each lane names one row.
__device__ inline void loadMatrices(unsigned (&matrices)[4], unsigned row) {
  TRTSURGEON_PTX(
      "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(matrices[0]),
      "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3]) : "r"(row));
}

__device__ inline unsigned transposed(unsigned matrix) {
  TRTSURGEON_PTX("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(matrix));
  return matrix;
}

// 16x16 by 16x8. Lane 4 r + q has columns 2 q and 2 q + 1, of row r in `upper` and r + 8 in
// `lower`.
__device__ inline void multiplyAdd(float* upper, float* lower, unsigned const (&a)[4], unsigned b0,
                                   unsigned b1) {
  TRTSURGEON_PTX(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};" : "+f"(upper[0]),
      "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]),
      "r"(b0), "r"(b1));
}

// A NaN stays one.
__device__ inline float clamped(float value, float least, float most) {
  TRTSURGEON_PTX(
      "{.reg .f32 t; max.NaN.f32 t, %0, %1; min.NaN.f32 %0, t, %2;}" : "+f"(value) : "f"(least),
      "f"(most));
  return value;
}

// These two are right to 2^-22 or so.
__device__ inline float twoToThe(float power) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
  return power;
}

__device__ inline float reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

}  // namespace trtsurgeon::kernels::steps
