// Recomputes the columns that the checksums flagged, in f64, a warp to an element.
#pragma once

#include "check/scan_params.h"
#include "core/exact.cuh"

namespace tg {

// By the whole grid. Wrong elements go to `state.wrong`.
__device__ inline void confirm_suspects(const ScanParams& params) {
  const auto& [problem, operands] = params.gemm;
  ScanState& state = *params.state;
  // The checksums' columns are D's lines.
  const bool by_columns = problem.d.column_major();
  const int64_t length = by_columns ? problem.m : problem.n;
  const int64_t lines = by_columns ? problem.n : problem.m;
  const int64_t warps = int64_t{gridDim.x} * blockDim.x / 32;
  for (int64_t item = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) / 32;
       item < Screen::kConfirmed * length; item += warps) {
    const int bucket = static_cast<int>(item / length);
    const unsigned long long suspect = state.screen.worst[bucket];
    if (suspect == 0) continue;
    const auto line = static_cast<int64_t>(ranked_index(suspect));
    Position at{line / lines, by_columns ? item % length : line % lines,
                by_columns ? line % lines : item % length};
    if (problem.shares_d()) at.batch = group_of(params.gemm, at.row, at.col);
    if (at.batch == problem.batch) continue;
    Taints unused;
    const ExactElement exact = exact_element(params.gemm, at, unused);
    const auto got = load_as<double>(problem.d, operands.d, at);
    // What a non-finite input makes of an element is the scan's business.
    if (threadIdx.x % 32 != 0 || !isfinite(exact.inputs + exact.scale + exact.addends) ||
        params.model.accepts(exact, got)) {
      continue;
    }
    const double excess =
        isfinite(got) ? fabs(got - exact.value) / params.model.bound(exact) : INFINITY;
    atomicAdd(&state.wrong.elements, 1);
    atomicOr(&state.wrong.buckets, 1U << bucket);
    atomicMax(&state.wrong.worst, ranked(static_cast<float>(excess), ordinal_of(problem, at)));
  }
}

}  // namespace tg
