#include "record/incident_tracker.h"

#include "core/stray_write.h"
#include "core/text.h"

namespace tg {
namespace {

constexpr size_t kMostKeys = 4096;
constexpr size_t kMostProblems = 1024;

}  // namespace

std::string stack_key(const Finding& finding) {
  std::string key;
  for (const std::string& frame : finding.backtrace) key += frame + "\n";
  if (!key.empty()) return key;
  for (const Frame& frame : finding.stack) key += text("{}:{}\n", frame.file, frame.line);
  return key.empty() ? text("{}:{}\n", finding.file, finding.line) : key;
}

std::string incident_key(const Finding& finding) {
  const Fault& fault = finding.fault;
  if (is_non_finite(fault.kind))
    return text("non-finite {} {}", finding.of_operator ? finding.operator_name : "",
                stack_key(finding));
  if (fault.kind == Kind::illegal_call)
    return text("illegal {} {} {}", finding.routine, finding.names.argument, stack_key(finding));
  return text("{} {} {} {}", name(fault.kind), finding.library, finding.routine,
              is_stray_write(fault));
}

bool IncidentTracker::has_spread_to(const Finding& finding, const History& history) const {
  if (!spread_ || !is_non_finite(finding.fault.kind) || finding.of_operator) return false;
  // A GPU's verdicts may come out of order.
  const uint64_t calls_between = finding.call - std::min(finding.call, spread_->last_call + 1);
  if (finding.fault.origin == Origin::overflow && !spread_->values_grew)
    return spread_->began_with_overflow && calls_between == 0;
  // A part of each step may stay clean, such as a frozen encoder. That part came before the first
  // bad call too, which bounds its length.
  constexpr uint64_t kLeastQuietCalls = 16;
  if (calls_between > std::min(2 * spread_->incident + kLeastQuietCalls, History::kWrittenOut))
    return false;
  return !history.ran_clean(spread_->problems, spread_->last_call, finding.call);
}

bool IncidentTracker::assign(Finding& finding, uint64_t problem, const History& history) {
  const auto known = incident_by_key_.find(incident_key(finding));
  if (known != incident_by_key_.end() || has_spread_to(finding, history)) {
    join(finding, problem, known != incident_by_key_.end() ? known->second : spread_->incident);
    return false;
  }
  if (is_non_finite(finding.fault.kind) && !finding.trend)
    finding.trend = trend_of(history.magnitudes_before(finding.call));
  join(finding, problem, finding.call);
  return true;
}

void IncidentTracker::join(Finding& finding, uint64_t problem, uint64_t incident) {
  finding.incident = incident;
  if (incident_by_key_.size() < kMostKeys)
    incident_by_key_.emplace(incident_key(finding), incident);
  if (!finding.leaves_non_finite()) return;
  if (!spread_ || spread_->incident != finding.incident) {
    spread_ = {finding.incident, finding.call, finding.fault.origin == Origin::overflow,
               finding.trend && finding.trend->grew()};
  }
  spread_->last_call = std::max(spread_->last_call, finding.call);
  if (spread_->problems.size() < kMostProblems) spread_->problems.insert(problem);
}

}  // namespace tg
