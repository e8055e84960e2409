// The scan kernel, which begins and ends the check of a product on a GPU.
//
// Before the call it reads C, and takes the f64 checksums of the inputs if the mode uses them.
// After the call it compares the checksums, writes the verdict to host memory, and resets the
// slot's ScanState. comparison.cuh and short_check.cuh have the paths of a clean call, which are
// written for latency. fault_handler.cuh has the other path.
//
// `head` is the first 16 bytes of a ScanState or a ScanReport, which move in one load or store: x
// is `scans`, and y, z and w are the largest magnitudes of A, B and D.
#include "check/gpu/fault_handler.cuh"
#include "check/gpu/short_check.cuh"

namespace tg {
namespace {

__device__ Share share_of_warp() {
  return {int64_t{blockIdx.x} * kScanWarps + threadIdx.x / 32, int64_t{gridDim.x} * kScanWarps};
}

// Gives the remembered sums a new random vector at one call in this many, on average. An error that
// one vector misses is then not missed for good.
__device__ void renew_now_and_then(const ScanParams& params, uint32_t scans) {
  constexpr uint32_t kCallsPerVector = 512;
  if (params.weight_header != nullptr &&
      mix_bits(params.sequence * 0x9e3779b1U + scans) % kCallsPerVector == 0)
    atomicAdd(&params.weight_header->renewals, 1);
}

// Counts this scan in the report, which tells the host that the verdict is complete. A scan in a
// graph keeps its count in the state, and any other leaves zeros for the next call. This must come
// last, because the host may give the slot to another stream as soon as it sees the count.
__device__ void publish_head(const ScanParams& params, uint4 head, uint32_t fingerprint) {
  renew_now_and_then(params, head.x);
  if (fingerprint != 0 && !params.captured)
    static_cast<volatile ScanReport*>(params.report)->fingerprint = fingerprint;
  ++head.x;
  *reinterpret_cast<uint4*>(params.state) = {params.captured ? head.x : 0, 0, 0, 0};
  __stwt(reinterpret_cast<uint4*>(params.report), head);
}

// One thread calls it for a clean call. A fence here would double the time of a clean scan. None is
// needed, because the slot's next scan comes only after a round trip through the host.
__device__ __forceinline__ void publish_clean(const ScanParams& params, uint4 head,
                                              uint32_t fingerprint) {
  ScanState& state = *params.state;
  state.votes = state.blocks_done = state.fingerprint = 0;
  state.inputs = {};
  state.before = {};
  state.c = {};
  publish_head(params, head, fingerprint);
}

// Stalls the stream until the host has written the finding, because a program that sees the fault
// may die of it. Only the first fault of a burst waits. `round` is HostControl::rounds from before
// the fault was published.
__device__ void wait_until_recorded(const ScanParams& params, bool non_finite, uint32_t round) {
  constexpr int64_t kBurstNs = 100'000'000;
  const volatile HostControl& control = *params.control;
  const int64_t start = now_ns();
  const auto last =
      static_cast<int64_t>(atomicExch(&params.shared->last_fault_ns[non_finite ? 0 : 1], start));
  if (start - last < kBurstNs) return;
  const int64_t longest_ns = int64_t{control.hold_us} * 1000;
  // Wait for two rounds of the Collector, because the one under way may already have passed this
  // slot.
  while (control.rounds - round < 2 && now_ns() - start < longest_ns) __nanosleep(20'000);
}

// One thread calls it when every block is done. The fences make the host see the evidence before
// the count of faults, and that count before the count of scans.
__device__ __noinline__ void publish_outcome(const ScanParams& params,
                                             FaultHandler::Outcome outcome) {
  ScanState& state = *params.state;
  volatile ScanReport& report = *params.report;
  const uint4 head = __ldcg(reinterpret_cast<const uint4*>(&state));
  const uint32_t fingerprint = __ldcg(&state.fingerprint);
  const uint32_t faults = state.faults + (outcome.faulty ? 1 : 0);
  state = {.scans = head.x,
           .faults = params.captured ? faults : 0,
           .replay_ticks = __ldcg(&state.replay_ticks)};
  const uint32_t round =
      outcome.faulty ? static_cast<const volatile HostControl*>(params.control)->rounds : 0;
  if (outcome.repaired) report.repairs = report.repairs + 1;
  __threadfence_system();
  if (outcome.faulty) report.faults = faults;
  __threadfence_system();
  publish_head(params, head, fingerprint);
  if (!outcome.faulty) return;
  __threadfence_system();
  wait_until_recorded(params, outcome.non_finite, round);
}

__device__ __noinline__ void run_before_call(const ScanParams& params) {
  const CheckLevel level = params.task.gate.level(params.state);
  if (level == CheckLevel::off) return;
  const ScanTask& task = params.task;
  const bool has_nothing_to_find = level == CheckLevel::verify && task.c_copy == nullptr &&
                                   task.largest_in_c != nullptr &&
                                   __ldcg(task.largest_in_c) < kInfiniteMagnitude;
  if (reads_c(params.gemm) && !has_nothing_to_find) count_non_finite(params, share_of_warp());
  if (level != CheckLevel::verify) return;
  if (task.weights == WeightMode::tested_later) return;
  if (task.weights != WeightMode::read) return refresh_if_out_of_date(params);
  if (task.mode != CheckMode::f64_checksums) return;
  // F64Kernels cannot leave out the rows of A that are not finite.
  const bool swapped = !params.gemm.problem.d.column_major();
  if (task.compared_elsewhere &&
      __ldcg(&params.state->largest[swapped ? kMatrixB : kMatrixA]) < kInfiniteMagnitude)
    return;
  BlockTaskQueue tasks(params.state->before, false);
  F64Checksum(params, column_major_gemm(params.gemm), swapped, tasks).sum_inputs();
}

// Either every block of the kernel calls it, or only those that have joined the helpers.
__device__ __noinline__ void run_fault_handler(const ScanParams& params, bool as_helper) {
  const FaultHandler::Outcome outcome = FaultHandler(params, false).run();
  const bool last = as_helper ? leaves_helpers_last(*params.state) : finishes_last(*params.state);
  if (last && threadIdx.x == 0) publish_outcome(params, outcome);
}

// For a call that is only scanned, and whose D nothing else has read.
__device__ __noinline__ void scan_d(const ScanParams& params) {
  ScanState& state = *params.state;
  count_non_finite(params, share_of_warp());
  if (!finishes_last(state)) return;
  const bool finite = __ldcg(&state.largest[kMatrixD]) < kInfiniteMagnitude;
  __syncthreads();
  if (!finite) {
    const FaultHandler::Outcome outcome = FaultHandler(params, true).conclude();
    if (threadIdx.x == 0) publish_outcome(params, outcome);
  } else if (threadIdx.x == 0) {
    publish_clean(params, load_head(state), 0);
  }
}

// For a replay that sampling leaves out, while the scanner is on.
__device__ __noinline__ void only_scan(const ScanParams& params) {
  if (blockIdx.x + threadIdx.x == 0) {
    static_cast<volatile ScanReport*>(params.report)->only_scanned = 1;
    __threadfence_system();
  }
  scan_d(params);
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kScanThreads, kScanBlocksPerSm)
    truegemm_scan(const __grid_constant__ ScanParams params) {
  ScanState& state = *params.state;
  const ScanTask& task = params.task;
  let_next_kernel_start();
  if (__builtin_expect(params.before || params.is_gated, 0)) {
    wait_for_previous_kernel();
    if (params.before) return run_before_call(params);
    const CheckLevel level = task.gate.level_and_count(&state);
    if (level == CheckLevel::off) return;
    if (level == CheckLevel::scan) return only_scan(params);
  }
  if (params.has_f32_checksums) {
    const auto publish = [&](uint4 head, uint32_t fingerprint) {
      publish_clean(params, head, fingerprint);
    };
    bool helps = false;
    if (params.is_short) {
      helps =
          blockIdx.x < gridDim.x - 1 ? post_and_wait(params) : collect_and_compare(params, publish);
    } else {
      helps = params.comparison.has_few_columns ? compare_in_every_block(params, publish)
                                                : compare_and_vote(params, publish);
    }
    if (helps) run_fault_handler(params, true);
    return;
  }
  if (blockIdx.x + threadIdx.x == 0) prefetch_to_l2(&state);
  wait_for_previous_kernel();
  // The state is loaded up front, because nearly all of a clean scan's time is latency. All blocks
  // take the same branch below: nothing that an early block does changes the choice of a later one.
  const uint4 head = load_head(state);
  if (task.mode == CheckMode::scan) return scan_d(params);
  const bool has_passed = task.compared_elsewhere ? __ldcg(&state.failed_columns) == 0
                                                  : task.mode == CheckMode::fused_scan;
  if (!has_passed || max(head.y, max(head.z, head.w)) >= kInfiniteMagnitude)
    return run_fault_handler(params, false);
  // With nothing to read, one thread can publish without waiting for the other blocks.
  if (blockIdx.x + threadIdx.x == 0) publish_clean(params, head, 0);
}

}  // namespace tg
