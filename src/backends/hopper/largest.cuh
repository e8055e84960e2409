// The fused scan: the largest magnitude that is stored, in which a NaN wins.
#pragma once

#include <cuda_fp16.h>

#include "core/evidence.h"

namespace tg::hopper {

__device__ __forceinline__ float larger(float x, float y) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(fabsf(x)), "f"(fabsf(y)));
  return result;
}

// Of two bf16 or f16.
__device__ __forceinline__ float larger_of_pair(Type type, uint32_t pair) {
  const uint32_t bits = max(pair & 0x7fff, pair >> 16 & 0x7fff);
  return type == Type::f16 ? __half2float(__ushort_as_half(bits)) : __uint_as_float(bits << 16);
}

// By all of `lanes` together.
__device__ __forceinline__ void note_largest(uint32_t* to, float magnitude, unsigned lanes) {
  const uint32_t bits = __reduce_max_sync(lanes, __float_as_uint(magnitude) & 0x7fffffff);
  if (threadIdx.x % 32 == __ffs(lanes) - 1) atomicMax(to, magnitude_bits(__uint_as_float(bits)));
}

}  // namespace tg::hopper
