// Takes the fingerprint of A (core/fingerprints.cuh) with a whole block, and ties remembered sums
// to it.
#pragma once

#include "check/gpu/f32_checksum_params.h"
#include "core/fingerprints.cuh"

namespace tg {

static_assert(kSamplesOfA == kGemvThreads);

// Every thread of the block calls it with its element. The result is never 0.
__device__ inline uint32_t combine_fingerprint(uint32_t element) {
  __shared__ uint32_t total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  atomicAdd(&total, hash_of_sample(element, threadIdx.x));
  __syncthreads();
  return total | 1;
}

__device__ inline uint32_t fingerprint_of(const WatchedMatrix& matrix) {
  return combine_fingerprint(sample_of_a(matrix, threadIdx.x));
}

// Returns the WeightHeader::tag of sums that are valid for this seed of x and this matrix.
__device__ inline uint32_t tag_for(uint32_t seed, uint32_t fingerprint) {
  return (mix_bits(seed) + fingerprint) | 1;
}

}  // namespace tg
