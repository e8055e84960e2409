#include "runtime/finding_publisher.h"

#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <thread>

#include "platform/file.h"
#include "platform/jump_safe_lock.h"
#include "platform/log.h"
#include "platform/process.h"
#include "record/run_folder.h"
#include "runtime/finding_builder.h"
#include "runtime/followed_operators.h"
#include "runtime/layer_roles.h"

namespace tg {
namespace {

void mark_job_as_failed(const Settings& settings) {
  if (settings.out.empty()) return;
  static_cast<void>(replace_file(text("{}/{}/{}", settings.out, settings.run_id, kFailMarker), ""));
}

Suppressions suppressions_in(const std::string& path) {
  const Result<Suppressions> read = Suppressions::read(path);
  if (read.ok()) return *read;
  say_once(text("{}; nothing is suppressed", read.status().message()));
  return {};
}

}  // namespace

FindingPublisher::FindingPublisher(const Settings& settings, SamplingPolicy& policy,
                                   Recorder& recorder, ScannerLog& log, CallTimer& timer)
    : settings_(settings),
      policy_(policy),
      recorder_(recorder),
      log_(log),
      timer_(timer),
      kinds_to_capture_(recorder.kinds_to_capture()),
      suppressions_(suppressions_in(settings.suppressions)) {}

void FindingPublisher::take_verdict(const CallRecord& record, const Verdict& verdict,
                                    const Capture* capture, uint64_t repeats) {
  if (!verdict.fault && !episodes_.is_open()) return episodes_.count_clean();
  JumpSafeLock lock(mutex_);
  if (verdict.fault) {
    take_fault(record, verdict, capture, repeats);
  } else {
    follow_episode(episodes_.clean(record.operation));
  }
  policy_.set_nan_present(has_lasting_nan_ || episodes_.is_open());
  kinds_to_capture_ = recorder_.kinds_to_capture();
  lock.unlock();
  if (verdict.fault && !std::isfinite(verdict.fault->got) && record.gpu == nullptr)
    delay_first_nan();
}

void FindingPublisher::place_nan(std::string last_clean, std::string first_bad) {
  const std::lock_guard lock(mutex_);
  recorder_.record(LayerNan{std::move(last_clean), std::move(first_bad), wall_clock_ns()},
                   printing_);
}

bool FindingPublisher::is_left_to_operators(const CallRecord& record, const Finding& finding) {
  return is_non_finite(finding.fault.kind) && is_followed(record, finding) &&
         call_sites_.is_in_pytorch(record.caller);
}

void FindingPublisher::take_operator_finding(Finding finding, const Capture* capture) {
  std::unique_lock lock(mutex_);
  call_sites_.add_sources(finding);
  if (is_suppressed(finding)) {
    recorder_.counts().add(Counter::suppressed);
    return;
  }
  finding.call = recorder_.counts().add(Counter::calls);
  recorder_.counts().add(is_non_finite(finding.fault.kind) ? Coverage::scanned
                                                           : Coverage::verified);
  finding.time_ns = finding.seen_ns = wall_clock_ns();
  finding.label = current_labels().label_text();
  recorder_.record(finding, {}, capture, 0, prints());
  kinds_to_capture_ = recorder_.kinds_to_capture();
  queue_.post(finding);
  if (settings_.fails_on_faults()) end_process(finding.call);
  lock.unlock();
  if (finding.leaves_non_finite()) delay_first_nan();
}

void FindingPublisher::add_cell(const std::string& file, std::string name, std::string source) {
  const std::lock_guard lock(mutex_);
  call_sites_.add_cell(file, std::move(name), std::move(source));
}

void FindingPublisher::forget_incidents() {
  const std::lock_guard lock(mutex_);
  recorder_.forget_incidents();
}

void FindingPublisher::end_episode() {
  const std::lock_guard lock(mutex_);
  publish_held_back(false);
  episodes_.close();
  episode_nan_ = 0;
  policy_.set_nan_present(has_lasting_nan_);
}

bool FindingPublisher::is_suppressed(const Finding& finding) const {
  return (allows_non_finite_ && is_non_finite(finding.fault.kind)) ||
         suppressions_.matches(finding);
}

// In a job, this keeps the first NaN from reaching the other ranks for longer than their clocks can
// differ. `report` can then tell from the times which rank had it first.
void FindingPublisher::delay_first_nan() {
  if (recorder_.process().ranks > 1 && !has_delayed_.exchange(true))
    std::this_thread::sleep_for(std::chrono::nanoseconds(2 * kClockUncertaintyNs));
}

void FindingPublisher::take_fault(const CallRecord& record, const Verdict& verdict,
                                  const Capture* capture, uint64_t repeats) {
  Finding finding = finding_of(record, verdict);
  call_sites_.describe(record, finding);
  finding.roles = roles_in(finding);
  if (is_left_to_operators(record, finding)) {
    recorder_.counts().add(Counter::left_to_operators);
    return;
  }
  if (is_suppressed(finding)) {
    recorder_.counts().add(Counter::suppressed, 1 + repeats);
    return;
  }
  const Fault& fault = finding.fault;
  const Episodes::Outcome outcome = is_non_finite(fault.kind)
                                        ? episodes_.bad(record.operation, fault.overflow_like)
                                        : Episodes::Outcome::none;
  finding.may_recover = outcome != Episodes::Outcome::none;
  if (finding.may_recover && fault.kind == Kind::nan && episode_nan_ == 0)
    episode_nan_ = finding.call;
  if (!finding.may_recover && !std::isfinite(fault.got)) has_lasting_nan_ = true;

  // A GPU may already have scanned further calls by the time that scanning is stopped.
  const bool logs = log_.wants_finding() && !(settings_.stop_on_first && first_nan_ != 0);
  if (logs || recorder_.may_list(finding)) add_earlier_calls(recorder_.history(), policy_, finding);
  if (logs) log_.finding(finding, kernel_text(record.plan->kernel_name(), record.algorithm));
  if (std::isnan(fault.got) && first_nan_ == 0) first_nan_ = finding.call;
  if (std::isnan(fault.got) && settings_.stop_on_first) policy_.stop();

  recorder_.record(finding, record.operation.key(), capture, repeats, prints());
  if (finding.may_recover) return follow_episode(outcome);
  queue_.post(finding);
  if (settings_.fails_on_faults() && (fault.kind == Kind::wrong_result || fault.kind == Kind::nan))
    end_process(finding.call);
}

void FindingPublisher::follow_episode(Episodes::Outcome outcome) {
  if (outcome == Episodes::Outcome::recovered) {
    recorder_.discard_held_back();
    episode_nan_ = 0;
  }
  if (outcome != Episodes::Outcome::lasting) return;
  publish_held_back(true);
  has_lasting_nan_ = true;
  if (settings_.fails_on_faults() && episode_nan_ != 0) end_process(episode_nan_);
}

void FindingPublisher::publish_held_back(bool lasting) {
  for (const Finding& finding : recorder_.list_held_back(lasting, prints())) queue_.post(finding);
}

void FindingPublisher::summarise() {
  recorder_.note_blind_spots();
  timer_.save();
  log_.end_window(recorder_.counts().totals());
  log_.finish();
  if (prints() && !settings_.quiet_exit) say_within({"summary", 8}, recorder_.summary());
}

void FindingPublisher::finish() {
  const std::lock_guard lock(mutex_);
  publish_held_back(false);
  if (settings_.fails_on_faults() && episodes_.unlikely_to_recover() && episode_nan_ != 0)
    end_process(episode_nan_);
  summarise();
}

// It calls _exit(), because the program's exit handlers could wait for the thread that we are on.
void FindingPublisher::end_process(uint64_t call) {
  publish_held_back(false);
  recorder_.counts().add(Counter::failed);
  say_within({"ending", 4}, text("ending process {} because of call {}, as {} asks", getpid(), call,
                                 settings_.fail ? "--fail" : "CHECK_NUMERICS=fail"));
  summarise();
  if (ftrylockfile(stdout) == 0) std::fflush(stdout);
  mark_job_as_failed(settings_);
  _exit(kFailStatus);
}

}  // namespace tg
