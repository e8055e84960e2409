#include "runtime/reporter.h"

#include <cmath>

#include "backends/program_library.h"
#include "check/explain.h"
#include "check/gpu/routines/describe.h"
#include "platform/log.h"

namespace tg {

Reporter::Reporter(const SamplingPolicy& policy, const Outlets& outlets, Collector& collector,
                   GpuContexts& contexts, Feedback feedback)
    : policy_(policy),
      recorder_(outlets.recorder),
      log_(outlets.log),
      publisher_(outlets.publisher),
      layer_search_(outlets.layer_search),
      collector_(collector),
      contexts_(contexts),
      feedback_(std::move(feedback)) {}

void Reporter::begin(const Call& call, const SamplingDecision& sampling,
                     const Selection& selection) {
  if (!call.operation.is_call()) return layer_search_.expect(sampling.number, call.layer);
  log_call(call, sampling.number, selection);
  if (!sampling.selected && !policy_.watching()) return;
  // begin_early() has already entered a call that was sampled early.
  if (!call.sampling) {
    recorder_.history().open(sampling.number,
                             {call.routine, selection.plan()->kernel_name(), selection.algorithm(),
                              call.operation.key()},
                             sampling.selected);
  }
  if (const RoutineCall* routine = call.operation.routine_call();
      routine != nullptr && routine->memory == Memory::host && is_lapack(routine->routine))
    recorder_.note_lapack_on_host();
  if (const Gemm* gemm = call.operation.product();
      gemm != nullptr && call.routable && policy_.watching())
    recorder_.note_problem(
        *gemm, call.routine,
        call.host_library != nullptr ? call.host_library->path : std::string_view());
}

void Reporter::log_call(const Call& call, uint64_t number, const Selection& selection) {
  const Status* const why = call.not_understood;
  if (log_.logs_calls()) {
    if (why != nullptr) {
      log_.unknown_call(number, call.routine, why->message());
    } else {
      log_.call(number, call.routine, call.operation,
                kernel_text(selection.plan()->kernel_name(), selection.algorithm()));
    }
  }
  if (why == nullptr || call.illegal_argument != nullptr || log_.counts_on_stderr()) return;
  if (can_scan_output(call)) {
    say_once(text("a {} call is only scanned for NaN and Inf: {}", call.routine, why->message()));
  } else if (why->code() != Code::not_applicable) {
    say_once(text("a {} call is forwarded unchecked: {}", call.routine, why->message()));
  }
}

void Reporter::submit(const Call& call, const SamplingDecision& sampling,
                      const CallOutcome& outcome) {
  const auto& [verdict, pending, stream_is_broken, bias_gradient] = outcome.result;
  if (verdict && !call.operation.is_call()) return layer_search_.settle(sampling.number, *verdict);
  if (verdict) count(verdict->coverage, call.operation);
  if (verdict && verdict->repaired) recorder_.counts().add(Counter::repaired);
  if (verdict && outcome.record != nullptr) conclude(*outcome.record, *verdict, outcome.capture, 0);
  if (bias_gradient != nullptr) {
    if (pending) collector_.expect(*pending, *outcome.record);
    outcome.record->operation = bias_gradient->operation;
    outcome.record->is_bias_gradient = true;
    collector_.expect(bias_gradient->verdict, std::move(*outcome.record));
  } else if (pending) {
    collector_.expect(*pending, std::move(*outcome.record));
  }
  if (stream_is_broken) contexts_.report_errors(outcome.record);
}

void Reporter::end(const SamplingDecision& sampling, const Selection& selection,
                   const Status& status) {
  if (selection.is_routed()) recorder_.counts().add(Counter::routed);
  if (status.ok()) return;
  recorder_.counts().add(Coverage::call_failed);
  log_.failure(sampling.number, status);
  if (status.code() == Code::device_error) contexts_.report_errors();
}

void Reporter::collect(const CallRecord& record, const CheckUpdate& update) {
  if (!record.operation.is_call()) return layer_search_.settle(record.number, update.verdict);
  if (record.is_bias_gradient) return collect_bias_gradient(record, update);
  const Gemm* const gemm = record.operation.product();
  Verdict verdict = update.verdict;
  if (gemm != nullptr && verdict.coverage == Coverage::inputs_changed)
    verdict.coverage = explain_change(*gemm);
  const bool in_doubt = verdict.fault || verdict.coverage == Coverage::inputs_changed ||
                        verdict.coverage == Coverage::output_overlaps;
  last_call_in_doubt_ = in_doubt ? record.number : 0;
  Counts& counts = recorder_.counts();
  if (update.first) count(verdict.coverage, record.operation);
  if (update.first && update.cleared) counts.add(Counter::cleared);
  counts.add(Counter::graph_replays, update.scans - (update.first ? 1 : 0));
  counts.add(Counter::repaired, update.repairs);
  if (!verdict.fault) return conclude(record, verdict, nullptr, 0);

  // Of a call that was not understood, the scan has seen only some inputs. So a NaN that it could
  // not trace may have come from another, and a capture could not be replayed.
  const bool understood =
      is_known(record.plan->arithmetic(gemm != nullptr ? gemm->problem : Problem()));
  if (!understood && verdict.fault->origin == Origin::overflow)
    verdict.fault->origin = Origin::none;
  std::optional<Capture> capture;
  if (const RoutineCall* call = record.operation.routine_call()) {
    verdict.names = routines::names_of(*call, *verdict.fault);
    verdict.repair_failed = publisher_.expects_repairs() && is_wrong(verdict) && !verdict.repaired;
    if (update.capture)
      capture = capture_of(*call, update.capture->excerpt, update.capture->tensors);
  } else if (understood && update.capture && !gemm->problem.extras.has_further_inputs()) {
    capture = capture_of(*gemm, update.capture->excerpt, update.capture->tensors);
  }
  conclude(record, verdict, capture ? &*capture : nullptr, update.faults - 1);
  update.pool.set_kinds_to_capture(publisher_.kinds_to_capture());
}

// The call has already been counted, and any NaN among its inputs reported.
void Reporter::collect_bias_gradient(const CallRecord& record, const CheckUpdate& update) {
  const std::optional<Fault>& fault = update.verdict.fault;
  if (!fault || fault->kind != Kind::wrong_result || record.number == last_call_in_doubt_) return;
  recorder_.counts().add(Counter::repaired, update.repairs);
  conclude(record, update.verdict, nullptr, update.faults - 1);
}

void Reporter::count(Coverage coverage, const Operation& operation) {
  Counts& counts = recorder_.counts();
  counts.add(coverage);
  if (coverage == Coverage::checks_off || coverage == Coverage::not_sampled) return;
  counts.add(info(coverage).checked ? Counter::checked_kiloflops : Counter::unchecked_kiloflops,
             static_cast<uint64_t>(std::ceil(operation.flops() / 1000)));
}

void Reporter::conclude(const CallRecord& record, const Verdict& verdict, const Capture* capture,
                        uint64_t repeats) {
  feedback_(record, verdict);
  recorder_.history().close(record.number, verdict);
  if (verdict.coverage == Coverage::output_overlaps) {
    say_once(
        text("the output of a {} call overlaps one of its inputs, which is the caller's "
             "error: the result is undefined",
             record.routine));
  }
  if (info(verdict.coverage).checked || verdict.fault)
    publisher_.take_verdict(record, verdict, capture, repeats);
}

}  // namespace tg
