// The pipeline's first step. It numbers the calls, and decides how well each is checked.
//
// No other code gives out a call number. The rules that it applies are in SamplingPolicy.
#pragma once

#include <atomic>

#include "check/sampling_policy.h"
#include "record/counts.h"
#include "runtime/call.h"
#include "runtime/gpu_contexts.h"

namespace tg {

// Returns whether it is left to the GPU to sample the call, at each replay of its graph.
inline bool is_sampled_at_replay(const Call& call, const SamplingPolicy& policy) {
  return call.gpu != nullptr && !call.checks && !call.sampling && policy.samples() &&
         call.gpu->device->is_capturing(call.launch.stream);
}

// A replay is not timed, so a budget works from this estimate.
double estimated_replay_ns(const Call& call);

class Sampler {
 public:
  Sampler(SamplingPolicy& policy, Counts& counts, const GpuContexts& contexts)
      : policy_(policy), counts_(counts), contexts_(contexts) {}

  SamplingDecision decide(const Call& call);

  // These two decide from a summary, without a lock or a floating-point operation. They are inline
  // because they are much of what a skipped call costs.
  bool can_decide_early(const CallSummary& call) const {
    if (call.key.memory == Memory::host || policy_.default_level() == CheckLevel::off) return true;
    // A GPU context must be set up at its first call, even if that call is left out. A later call
    // may come while another kernel waits for the host, and setting up would then deadlock.
    const GpuContext* const context = contexts_.current_if_known();
    // A call that is being captured is sampled at its replays instead. The default stream cannot be
    // captured, which saves asking the driver.
    return context != nullptr &&
           (call.stream == nullptr || !context->device->is_capturing(call.stream));
  }
  SamplingDecision decide_early(const CallSummary& call) { return sample(next_number(), call.key); }

 private:
  uint64_t next_number() { return counts_.add(Counter::calls); }

  SamplingDecision sample(uint64_t number, const ShapeKey& problem) const {
    const CheckLevel full = policy_.default_level();
    if (full == CheckLevel::off) return {number, full};
    if (!policy_.selects(number)) return {number, CheckLevel::off, Coverage::not_sampled};
    const bool affordable =
        policy_.budget() == nullptr || policy_.budget()->admits(number, problem);
    return {number, affordable ? full : policy_.least_level(), Coverage::not_sampled};
  }

  bool can_afford_nodes(const Call& call) const;

  SamplingPolicy& policy_;
  Counts& counts_;
  const GpuContexts& contexts_;
  std::atomic<uint64_t> tensor_scans_ = 0;
};

}  // namespace tg
