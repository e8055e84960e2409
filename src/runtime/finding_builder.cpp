#include "runtime/finding_builder.h"

#include "platform/process.h"

namespace tg {

Finding finding_of(const CallRecord& record, const Verdict& verdict) {
  const Identity identity = record.plan->identity();
  Finding finding{.fault = *verdict.fault,
                  .call = record.number,
                  .time_ns = record.time_ns,
                  .routine = record.routine,
                  .shape = record.operation.shape(),
                  .type = std::string(info(record.operation.output_type()).name),
                  .library = identity.library,
                  .library_details = identity.details(),
                  .repaired = verdict.repaired,
                  .label = record.labels.label_text(),
                  .layer = record.labels.layer,
                  .seen_ns = wall_clock_ns(),
                  .repair_failed = verdict.repair_failed};
  const auto& [output, equation, argument, reason] = verdict.names;
  finding.names = {std::string(output), std::string(equation), std::string(argument),
                   std::string(reason)};
  if (record.gpu == nullptr) return finding;
  const DeviceProperties& gpu = record.gpu->properties();
  finding.device = gpu.address;
  if (identity.kernel.empty())
    finding.library_details =
        text("{}, GPU {}, {}", gpu.name, gpu.ordinal, algorithm_text(record.algorithm));
  if (record.is_bias_gradient) finding.library_details += ", in the bias gradient";
  return finding;
}

void add_earlier_calls(const History& history, const SamplingPolicy& policy, Finding& finding) {
  finding.last_clean_call = history.last_clean_before(finding.call);
  uint64_t after = history.last_selected_before(finding.call);
  if (after + 1 == finding.call) return;
  // With a fixed interval, the previous sample is known even if the history no longer holds it.
  const uint64_t every = policy.interval();
  if (every > 1 && policy.budget() == nullptr && finding.call % every == 0)
    after = finding.call - every;
  finding.sampled_after = after;
  finding.window = history.window(after, finding.call);
}

}  // namespace tg
