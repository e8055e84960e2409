#include "runtime/sampler.h"

#include <algorithm>

namespace tg {

double estimated_replay_ns(const Call& call) {
  // No GPU computes many more flops than this in the time that it takes to move a byte.
  constexpr double kFlopsPerByte = 250;
  constexpr double kLaunchNs = 3000;
  const Operation& operation = call.operation;
  return kLaunchNs + std::max(operation.bytes(), operation.flops() / kFlopsPerByte) /
                         call.gpu->device->properties().bytes_per_ns;
}

bool Sampler::can_afford_nodes(const Call& call) const {
  static constinit thread_local NodePicker picker;
  const Budget* const budget = policy_.budget();
  return budget == nullptr || policy_.always_scans() ||
         picker.picks(call.gpu->device->capture_id(call.launch.stream), call.operation.key(),
                      estimated_replay_ns(call), budget->parts_per_million());
}

SamplingDecision Sampler::decide(const Call& call) {
  if (!call.operation.is_call()) return {++tensor_scans_, CheckLevel::scan};
  const uint64_t number = call.sampling ? call.sampling->number : next_number();
  if (call.not_understood != nullptr && !can_scan_output(call)) {
    const bool has_no_nans = call.not_understood->code() == Code::not_applicable;
    return {number, CheckLevel::off,
            has_no_nans ? Coverage::not_applicable : Coverage::not_understood,
            policy_.selects(number)};
  }
  if (call.checks) return {number, *call.checks};
  SamplingDecision decision{number, policy_.default_level()};
  if (call.sampling) {
    decision = *call.sampling;
  } else if (!is_sampled_at_replay(call, policy_)) {
    decision = sample(number, call.operation.key());
  } else if (!can_afford_nodes(call)) {
    decision = {number, CheckLevel::off, Coverage::not_sampled};
  }
  if (call.not_understood != nullptr) decision.level = std::min(decision.level, CheckLevel::scan);
  return decision;
}

}  // namespace tg
