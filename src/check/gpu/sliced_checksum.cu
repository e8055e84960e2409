// The kernels that sliced_checksum.h launches, besides those that take the sums.
#include "check/gpu/compare.cuh"
#include "check/gpu/sliced_checksum_params.h"
#include "core/dependent_launch.cuh"
#include "core/fingerprints.cuh"

namespace tg {

extern "C" __global__ void truegemm_fingerprint(const __grid_constant__ FingerprintParams params) {
  const uint32_t i = follow_previous_grid();
  if (params.fingerprint != nullptr)
    atomicAdd(params.fingerprint, hash_of_input_sample(params.gemm, i));
}

extern "C" __global__ void truegemm_compare_slice(
    const __grid_constant__ CompareSliceParams params) {
  const uint32_t i = follow_previous_grid();
  if (i >= params.comparison.columns()) return;
  const float excess = excess_of_column(params.comparison, params.comparison.product, i);
  if (excess <= 1) return;
  ScanState& state = *params.state;
  state.failed_columns = 1;
  if (isnan(excess)) {
    state.suspects.skipped = 1;
  } else {
    state.suspects.flag(params.first_line + i, excess);
  }
}

extern "C" __global__ void truegemm_zero_sums(const __grid_constant__ ZeroSumsParams params) {
  const uint32_t i = follow_previous_grid();
  if (i < params.floats / 4) reinterpret_cast<float4*>(params.sums)[i] = {};
}

}  // namespace tg
