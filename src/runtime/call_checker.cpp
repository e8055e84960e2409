#include "runtime/call_checker.h"

#include <cfenv>

#include "check/gpu/product_check.h"
#include "check/host/gaps.h"
#include "core/random.h"
#include "core/stray_write.h"
#include "platform/threads.h"
#include "runtime/sampler.h"

namespace tg {
namespace {

CallRecord record_of(const Call& call, uint64_t number, const Selection& selection) {
  CallRecord record{.number = number,
                    .time_ns = wall_clock_ns(),
                    .routine = call.routine,
                    .operation = call.operation,
                    .plan = selection.plan(),
                    .algorithm = selection.algorithm(),
                    .gpu = call.gpu != nullptr ? call.gpu->device : nullptr,
                    .caller = call.caller,
                    .labels = current_labels()};
  if (record.gpu != nullptr && call.operation.is_call()) {
    record.python = python_stack();
    record.overrun = find_overrun(*record.gpu, call.operation);
  }
  return record;
}

ReplaySampling replay_sampling(const Call& call, uint64_t number, const SamplingPolicy& policy) {
  if (!call.operation.is_call() || !is_sampled_at_replay(call, policy)) return {};
  const Operation& operation = call.operation;
  const Device& gpu = *call.gpu->device;
  return policy.for_replays(number, operation.key(),
                            GpuProductCheck::predicted_replay_ns(gpu, operation.bytes()),
                            estimated_replay_ns(call));
}

// Problems of one shape can differ in their gaps. They have no batch, so its place holds D's
// layout.
ShapeKey key_with_gaps(const Problem& p) {
  ShapeKey key = ShapeKey::of(p);
  key.batch = static_cast<int32_t>(p.d.leading_dimension() * 8 +
                                   static_cast<int64_t>(p.d.fill) * 2 + (p.d.hermitian ? 1 : 0));
  return key;
}

}  // namespace

CallChecker::CallChecker(const Settings& settings, const SamplingPolicy& policy,
                         const FindingPublisher& publisher, uint64_t seed)
    : settings_(settings), policy_(policy), publisher_(publisher), seed_(seed) {}

CheckOptions CallChecker::options_for(const Call& call, const SamplingDecision& sampling,
                                      const Selection& selection, int rounding) const {
  static const int threads = thread_count(static_cast<int>(settings_.threads));
  const Gemm* const gemm = call.operation.product();
  const bool watch_gaps = gemm != nullptr && gemm->problem.memory == Memory::host &&
                          sampling.level == CheckLevel::verify && !call.one_of_several &&
                          has_gaps(gemm->problem) &&
                          first_calls_.take(key_with_gaps(gemm->problem));
  return {.level = sampling.level,
          .seed = random_bits(seed_, sampling.number),
          .copy_limit = settings_.copy_limit_mb * kMiB,
          .must_copy = settings_.repair || needing_copy_.holds(call.operation.key()),
          .repair = settings_.repair,
          .may_overlap = settings_.gpu_overlap,
          .replays = replay_sampling(call, sampling.number, policy_),
          .threads = threads,
          .may_fuse = true,
          .rounding = rounding,
          .watch_gaps = watch_gaps,
          .routine = call.routine,
          .library_planner = selection.is_routed() ? nullptr : call.library_planner};
}

RunningCheck::RunningCheck(const CallChecker& checker, const Call& call,
                           const SamplingDecision& sampling, const Selection& selection)
    : checker_(checker), selection_(selection), unchecked_(sampling.if_unchecked) {
  if (call.illegal_argument != nullptr && checker.policy_.default_level() != CheckLevel::off) {
    state_ = std::make_unique<State>(call, sampling.number, selection);
    illegal_ = &call;
  }
  if (sampling.level == CheckLevel::off) return;
  const int rounding = call.state_is_guarded ? call.rounding : std::fegetround();
  // The checks compute in the default rounding mode, and must not set off the program's traps.
  if (!call.state_is_guarded) guard_.emplace();
  try {
    begin(call, sampling, rounding);
  } catch (const std::bad_alloc&) {
    state_.reset();
    unchecked_ = Coverage::no_memory;
  }
}

RunningCheck::State::State(const Call& call, uint64_t number, const Selection& selection)
    : record(record_of(call, number, selection)), launch(selection.launch()) {}

void RunningCheck::begin(const Call& call, const SamplingDecision& sampling, int rounding) {
  if (call.operation.empty()) {
    unchecked_ = Coverage::verified;
    return;
  }
  const bool on_host = call.operation.memory() == Memory::host;
  GpuCheckPool* const pool = call.gpu != nullptr ? call.gpu->check_pool.get() : nullptr;
  const Checker* const row = find_checker(call.operation);
  if (row == nullptr || (!on_host && pool == nullptr)) {
    unchecked_ = on_host ? Coverage::not_understood : Coverage::no_gpu_support;
    return;
  }

  if (on_host && sampling.level == CheckLevel::verify) budget_ = checker_.policy_.budget();
  const int64_t start_ns = budget_ != nullptr ? steady_ns() : 0;
  state_ = std::make_unique<State>(call, sampling.number, selection_);
  state_->check = row->create({call.operation, *selection_.plan(), selection_.launch(),
                               checker_.options_for(call, sampling, selection_, rounding), pool});
  if (!state_->check) {
    state_.reset();
    unchecked_ = Coverage::no_memory;
    return;
  }
  state_->check->before(state_->launch);
  if (budget_ != nullptr) before_ns_ = steady_ns() - start_ns;
}

CallOutcome RunningCheck::finish(const Status& ran) {
  if (!state_) return ran.ok() ? CallOutcome{{Verdict{unchecked_}}} : CallOutcome();
  if (illegal_ != nullptr) {
    const Verdict verdict{.coverage = unchecked_,
                          .fault = Fault{.kind = Kind::illegal_call},
                          .names = {.argument = illegal_->illegal_argument,
                                    .reason = illegal_->not_understood->message()}};
    return {{verdict}, &state_->record};
  }
  if (budget_ != nullptr) finishing_ns_ = steady_ns();
  CheckResult result = state_->check->after(ran);
  if (result.pending) {
    // The capture of a GPU call has to know where its saved inputs are.
    state_->record.operation = state_->check->operation();
    if (Budget* budget = checker_.policy_.budget();
        budget != nullptr && result.pending->budget_ns > 0)
      budget->spend(static_cast<int64_t>(result.pending->budget_ns));
  }
  if (result.verdict && result.verdict->fault) capture_and_repair(*result.verdict);
  return {result, &state_->record, state_->capture ? &*state_->capture : nullptr};
}

void RunningCheck::capture_and_repair(Verdict& verdict) {
  const Settings& settings = checker_.settings_;
  const Fault& fault = *verdict.fault;
  std::optional<Capture>& capture = state_->capture;
  // A capture holds only the operands' elements, which do not show a stray write.
  if (!is_stray_write(fault) && fault.kind != Kind::illegal_call &&
      checker_.publisher_.wants_capture(fault.kind))
    capture = capture_of(state_->check->operation(), state_->record.operation, fault.at,
                         settings.capture_mb * kMiB);
  if (!settings.repair || fault.kind != Kind::wrong_result) return;
  if (capture) capture->save_output();
  verdict.repaired = state_->check->repair();
  verdict.repair_failed = !verdict.repaired;
}

// The budget also pays for the time that reporting a fault took.
RunningCheck::~RunningCheck() {
  if (finishing_ns_ != 0) budget_->spend(before_ns_ + steady_ns() - finishing_ns_);
}

}  // namespace tg
