// The kernel that runs before and after a cuBLAS or cuSOLVER routine that is not a product.
#include "check/gpu/block_task_queue.cuh"
#include "check/gpu/routines/steps.h"

namespace tg::routines {
namespace {

// A program that sees a fault may die of it, so the stream stalls until the Collector has made two
// passes over the slots. Only the first fault of a burst waits.
__device__ void hold_stream(const Params& params, const Outcome& outcome, uint32_t rounds_before) {
  constexpr unsigned long long kBurstNs = 100'000'000;
  const unsigned long long start = now_ns();
  if (start - atomicExch(&params.shared->last_fault_ns[outcome.non_finite ? 0 : 1], start) <
      kBurstNs)
    return;
  const volatile HostControl& control = *params.control;
  const unsigned long long deadline = start + 1000ULL * control.hold_us;
  while (control.rounds - rounds_before < 2 && now_ns() < deadline) __nanosleep(20'000);
}

// The count of scans comes last, because the host may then give the slot to another call.
__device__ __noinline__ void publish(const Params& params, const Outcome& outcome) {
  ScanState& state = *params.state;
  volatile ScanReport& report = *params.report;
  const uint4 head{state.scans + 1, params.findings->largest_input, 0,
                   params.findings->judgement.largest};
  const uint32_t faults = state.faults + (outcome.faulty ? 1 : 0);
  state.before = state.after = {};
  state.blocks_done = 0;
  if (params.captured) {
    state.scans = head.x;
    state.faults = faults;
  }
  uint32_t rounds = 0;
  if (outcome.faulty) {
    rounds = static_cast<const volatile HostControl*>(params.control)->rounds;
    if (outcome.repaired) report.repairs = report.repairs + 1;
    __threadfence_system();
    report.faults = faults;
  }
  __threadfence_system();
  __stwt(reinterpret_cast<uint4*>(params.report), head);
  if (!outcome.faulty) return;
  __threadfence_system();
  hold_stream(params, outcome, rounds);
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kScanThreads, 2)
    truegemm_check_routine(const __grid_constant__ Params params) {
  ScanState& state = *params.state;
  const CheckLevel level =
      params.before ? params.gate.level(&state) : params.gate.level_and_count(&state);
  if (level == CheckLevel::off) return;
  BlockTaskQueue tasks(params.before ? state.before : state.after, false);
  Steps steps(params, level == CheckLevel::verify && params.verified.size() > 0, tasks);
  if (params.before) return steps.before_call();
  const Outcome outcome = steps.after_call();
  // The host must see the evidence and the capture before it sees the verdict.
  if (outcome.faulty) __threadfence_system();
  if (!finishes_last(state) || threadIdx.x != 0) return;
  steps.report_coverage(outcome);
  publish(params, outcome);
}

}  // namespace tg::routines
