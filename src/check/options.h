// How one call is to be checked, on the host or a GPU.
#pragma once

#include <cfenv>
#include <functional>

#include "backends/backend.h"
#include "check/replay_sampling.h"
#include "core/finding.h"

namespace tg {

struct CheckOptions {
  CheckLevel level = CheckLevel::verify;
  uint64_t seed = 0;
  // A C that the call overwrites is copied first, if it takes at most this many bytes.
  int64_t copy_limit = 0;
  bool must_copy = false;  // Copy such a C whatever its size.
  bool repair = false;
  // On a GPU, recompute a sample even if the checksums pass. One random vector can miss an error of
  // rank 1, such as a dropped term.
  bool also_sample = false;
  // On a GPU, the inputs may be summed while the call runs, and not only before it.
  bool may_overlap = false;
  ReplaySampling replays;  // For a call that is captured in a graph.
  // The rest apply only on the host.
  int threads = 1;
  // The check may take its sums from the plan, through LaunchContext::reader.
  bool may_fuse = false;
  int rounding = FE_TONEAREST;  // The program's rounding mode, in which the plan may compute.
  // Look for writes into D's padding, and into the triangle that it does not store.
  bool watch_gaps = false;
  // If the plan is the program's library, these two let a check call the same routine of it again.
  const char* routine = "";
  const std::function<Prepared(const Problem&, const Limits&)>* library_planner = nullptr;
};

// Counts a run of a plan with fused checks, and returns whether to take the checksums of the stored
// D. Fused sums do not show a lost store, so that is done on the first runs, and then at random.
inline bool reads_stored_d(const Plan& plan, uint64_t seed) {
  constexpr uint64_t kFirstRuns = 2;
  constexpr uint64_t kOneRunIn = 32;
  return plan.count_verified_run() < kFirstRuns || (seed >> 32) % kOneRunIn == 0;
}

// An indirect C is assumed to be overwritten, because two arrays of pointers may well point to the
// same matrices.
inline bool overwrites_c(const Gemm& gemm) {
  return gemm.operands.beta.may_be_nonzero() && gemm.operands.c != nullptr &&
         (gemm.operands.c == gemm.operands.d || gemm.problem.c.indirect);
}

// Returns the layout of a copy of C, which has the same storage order but no padding.
inline Operand packed_c(const Problem& p) {
  Operand packed = matrix(p.c.type, p.c.column_major() ? p.m : p.n, !p.c.column_major(),
                          p.shares_d() ? 0 : p.m * p.n);
  packed.fill = p.c.fill;
  packed.hermitian = p.c.hermitian;
  return packed;
}

inline int64_t packed_c_bytes(const Problem& p) {
  return p.m * p.n * (p.shares_d() ? 1 : p.batch) * size_of(p.c.type);
}

}  // namespace tg
