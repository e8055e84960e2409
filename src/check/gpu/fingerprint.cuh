// A hash of a few elements of a matrix, which changes when an optimiser or a copy rewrites it.
#pragma once

#include "check/gpu/f32_checksum_params.h"

namespace tg {

__device__ inline uint32_t mix_bits(uint32_t bits) {
  bits = (bits ^ (bits >> 15)) * 0x85ebca6bU;
  return bits ^ (bits >> 13);
}

// Returns the bits of the element that this thread reads. Each warp reads adjacent ones, so that
// the block touches few pages.
__device__ inline uint32_t fingerprint_element(const WatchedMatrix& matrix) {
  const uint32_t warp = threadIdx.x / 32 + 1;
  const int position = __umulhi(warp * 0xc13fa9a9U, matrix.length) + threadIdx.x % 32;
  const int64_t index = __umulhi(warp * 0x91e10da5U, matrix.lines) * matrix.line_stride +
                        min(position, matrix.length - 1);
  if (matrix.element_bytes == 2) return __ldcg(static_cast<const uint16_t*>(matrix.data) + index);
  if (matrix.element_bytes == 1) return __ldcg(static_cast<const uint8_t*>(matrix.data) + index);
  return __ldcg(static_cast<const uint32_t*>(matrix.data) + index);
}

// Every thread of the block calls it with its element. The result is never 0.
__device__ inline uint32_t combine_fingerprint(uint32_t element) {
  __shared__ uint32_t total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  atomicAdd(&total, mix_bits(mix_bits(element) + threadIdx.x * 0x9e3779b1U));
  __syncthreads();
  return total | 1;
}

__device__ inline uint32_t fingerprint_of(const WatchedMatrix& matrix) {
  return combine_fingerprint(fingerprint_element(matrix));
}

// Returns the WeightHeader::tag of sums that are valid for this seed of x and this matrix.
__device__ inline uint32_t tag_for(uint32_t seed, uint32_t fingerprint) {
  return (mix_bits(seed) + fingerprint) | 1;
}

}  // namespace tg
