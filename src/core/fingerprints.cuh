// Hashes of a few elements of a product's inputs, which change when a kernel rewrites one. Each is
// the sum of the hashes of its samples, so that any number of threads can take it.
//
// The fingerprint of A shows whether remembered sums are out of date (check/gpu/weight_table.h).
//
// The fingerprint of both inputs is taken when a call begins. A check that sums the inputs while
// the call runs cannot tell from its sums whether another stream wrote them first. If the call
// fails, the check takes this fingerprint again, and does not blame the library if it has changed.
#pragma once

#include "core/checksum_weights.h"

namespace tg {

__device__ inline uint32_t mix_bits(uint32_t bits) {
  bits = (bits ^ (bits >> 15)) * 0x85ebca6bU;
  return bits ^ (bits >> 13);
}

// Returns the bits of an element of 1, 2 or 4 bytes.
__device__ inline uint32_t bits_at(const void* data, int element_bytes, int64_t index) {
  if (element_bytes == 2) return __ldcg(static_cast<const uint16_t*>(data) + index);
  if (element_bytes == 1) return __ldcg(static_cast<const uint8_t*>(data) + index);
  return __ldcg(static_cast<const uint32_t*>(data) + index);
}

// Returns the bits of one of the kSamplesOfA samples. Each warp reads adjacent elements, so that
// all together touch few pages.
__device__ inline uint32_t sample_of_a(const WatchedMatrix& matrix, uint32_t sample) {
  const uint32_t warp = sample / 32 + 1;
  const int position = __umulhi(warp * 0xc13fa9a9U, matrix.length) + sample % 32;
  const int64_t index = __umulhi(warp * 0x91e10da5U, matrix.lines) * matrix.line_stride +
                        min(position, matrix.length - 1);
  return bits_at(matrix.data, matrix.element_bytes, index);
}

__device__ inline uint32_t hash_of_sample(uint32_t bits, uint32_t sample) {
  return mix_bits(mix_bits(bits) + sample * 0x9e3779b1U);
}

// Returns the hash of one of the kInputSamples samples of both inputs. The product must be strided,
// and have D column-major.
__device__ inline uint32_t hash_of_input_sample(const Gemm& gemm, uint32_t sample) {
  const auto& [p, operands] = gemm;
  const bool of_a = sample < kInputSamples / 2;
  const Operand& operand = of_a ? p.a : p.b;
  const auto rows = static_cast<uint32_t>(of_a ? p.m : p.k);
  const auto cols = static_cast<uint32_t>(of_a ? p.k : p.n);
  // These three are fractions of 2^32. The lines lie evenly apart, because a kernel that rewrites a
  // matrix usually goes through them in order.
  const uint32_t line = (2 * sample + 1) * (UINT32_MAX / kInputSamples);
  const uint32_t along = sample * 0x9e3779b1U;
  const uint32_t member = sample * 0xc13fa9a9U;
  const int64_t index = operand.index(__umulhi(member, static_cast<uint32_t>(p.batch)),
                                      __umulhi(operand.column_major() ? along : line, rows),
                                      __umulhi(operand.column_major() ? line : along, cols));
  // Of a wider element it takes the second word, which is the upper half of an f64.
  const int size = size_of(operand.type);
  return hash_of_sample(bits_at(of_a ? operands.a : operands.b, min(size, 4),
                                size > 4 ? index * (size / 4) + 1 : index),
                        sample);
}

// For a product's kernel that sums its inputs. A whole warp calls it for each task below
// kFingerprintTasks.
__device__ inline void take_fingerprints(const Gemm& gemm, InputSumsState& state, uint32_t task) {
  const uint32_t sample = 32 * task + threadIdx.x % 32;
  if (sample < kSamplesOfA) {
    atomicAdd(&state.fingerprint_of_a,
              hash_of_sample(sample_of_a(watched_a(gemm), sample), sample));
  } else {
    atomicAdd(&state.fingerprint, hash_of_input_sample(gemm, sample - kSamplesOfA));
  }
}

}  // namespace tg
