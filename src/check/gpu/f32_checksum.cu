// The kernels of the f32 checksums: matrix-vector products that read each operand once, and the
// comparison of their results.
#include "check/gpu/checksum_gemv.cuh"
#include "check/gpu/compare.cuh"
#include "check/gpu/fingerprint.cuh"
#include "core/dependent_launch.cuh"

namespace tg {

extern "C" __global__ void __launch_bounds__(kGemvThreads, 3)
    truegemm_checksum_gemv(const __grid_constant__ GemvParams params) {
  int index = 0;
  while (blockIdx.x >= params.ends[index]) ++index;
  // Blocks run in reverse order, because the end of a matrix that was just used is the likeliest
  // part to be in L2.
  const uint32_t block = params.ends[index] - 1 - blockIdx.x;
  let_next_kernel_start();
  if (!params.gate.admits(params.state)) return;
  wait_for_previous_kernel();
  checksum_gemv({params.jobs[index], params.seed.now(), block});
}

// This code runs once, from a cold cache, so it is kept short, and it does what it can before it
// waits for the previous kernel.
extern "C" __global__ void __launch_bounds__(kGemvThreads)
    truegemm_compare(const __grid_constant__ CompareParams params) {
  const Comparison& comparison = params.comparison;
  ScanState& state = *params.state;
  let_next_kernel_start();
  if (!params.gate.admits(&state)) return;
  if (blockIdx.x < params.column_blocks) {
    const uint32_t index = blockIdx.x * kGemvThreads + threadIdx.x;
    wait_for_previous_kernel();
    if (index < comparison.columns()) compare_column(comparison, comparison.product, index, state);
  } else if (blockIdx.x < params.column_blocks + params.search_blocks) {
    const uint32_t index = (blockIdx.x - params.column_blocks) * kGemvThreads + threadIdx.x;
    if (index >= comparison.search.rows()) return;
    const SmallRowSearch::Start start = comparison.search.start(index, params.search_seed.now());
    wait_for_previous_kernel();
    if (is_small_row(comparison, start) && can_afford_small_rows(*params.shared))
      state.flagged = state.small_rows = 1;
  } else {
    // If it is taken too early to see a new A, the host only learns of that a call later.
    const uint32_t fingerprint = fingerprint_of(params.watched);
    wait_for_previous_kernel();
    if (threadIdx.x == 0) state.fingerprint = fingerprint;
  }
}

}  // namespace tg
