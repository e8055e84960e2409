// The kernels that f64_kernels.h launches.
#include "check/gpu/f64_compare.cuh"
#include "check/gpu/f64_gemv.cuh"
#include "core/dependent_launch.cuh"

namespace tg {

extern "C" __global__ void truegemm_f64_start(const __grid_constant__ F64StartParams params) {
  const uint32_t i = follow_previous_grid();
  if (i >= params.sums) return;
  params.vectors[i] =
      i < params.weights ? F64Sum{weight_of(params.seed, i % params.rows), 0, 1} : F64Sum{};
}

extern "C" __global__ void __launch_bounds__(kScanThreads, kF64GemvBlocksPerSm)
    truegemm_f64_gemv(const __grid_constant__ F64GemvParams params) {
  const uint32_t warp = follow_previous_grid() / 32;
  const uint32_t largest = f64_gemv<true>(params.job, {warp, gridDim.x * kScanWarps});
  if (params.largest != nullptr) raise_largest(params.largest, largest);
}

extern "C" __global__ void truegemm_f64_compare(const __grid_constant__ F64CompareParams params) {
  const uint32_t i = follow_previous_grid();
  ScanState& state = *params.state;
  if (i < params.lines) {
    if (!compare_line(params.comparison, i, params.alpha, state.suspects)) state.failed_columns = 1;
  } else if (i - params.lines < params.search.rows() &&
             is_small_row(params.comparison, params.search, i - params.lines, params.seed) &&
             can_afford_small_rows(*params.shared)) {
    state.small_rows = state.failed_columns = 1;
  }
}

}  // namespace tg
