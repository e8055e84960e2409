#include "runtime/ledger.h"

#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <thread>

#include "platform/log.h"
#include "platform/process.h"

namespace tg {
namespace {

bool fails_on_faults(const Settings& settings) {
  return settings.fail || settings.check_numerics == "fail";
}

void place_in_program(const CallRecord& record, Finding& finding) {
  const bool on_stack = record.gemm.problem.memory == Memory::host;
  const PythonLine python = on_stack ? python_line() : record.python;
  if (python.file != nullptr) {
    finding.file = python.file;
    finding.line = python.line;
  } else if (record.caller != nullptr) {
    finding.backtrace =
        on_stack ? native_backtrace(record.caller) : std::vector{address_text(record.caller)};
  }
}

}  // namespace

Ledger::Ledger(const Settings& settings, Sampler& sampler, bool forked)
    : settings_(settings),
      sampler_(sampler),
      watching_(!settings.out.empty() || settings.check_numerics != "off" ||
                settings.log_mask != 0 || settings.fail || settings.repair),
      recorder_(settings),
      log_(settings, recorder_.process(), forked),
      observer_(settings, recorder_.stem()),
      kinds_to_capture_(recorder_.kinds_to_capture()) {}

void Ledger::pass(const Call& call, const Plan& native, const Status& why) {
  const char* const routine = call.routine;
  if (!call.admission) {
    const uint64_t number = log_.logs_calls() ? log_.unknown_call(counts(), routine, why.message())
                                              : counts().add(Tally::calls);
    open(number, routine, {}, native, sampler_.selects(number));
  }
  const bool applies = why.code() != Code::not_applicable;
  counts().add(applies ? Coverage::not_understood : Coverage::not_applicable);
  if (applies && !log_.counts_on_stderr())
    say_once(text("a {} call is forwarded unchecked: {}", routine, why.message()));
}

void Ledger::close(const CallRecord& record, const Verdict& verdict, const Capture* capture,
                   uint64_t repeats) {
  recorder_.history().close(record.number, verdict);
  if (verdict.coverage == Coverage::output_overlaps) {
    say_once(
        text("the output of a {} call overlaps one of its inputs, which is the caller's "
             "error: the result is undefined",
             record.routine));
  }
  if (!info(verdict.coverage).checked) return;
  if (!verdict.fault && !episodes_.is_open()) return episodes_.count_clean();
  std::unique_lock lock(mutex_);
  verdict.fault ? take_fault(record, verdict, capture, repeats)
                : settle(episodes_.clean(record.gemm.problem));
  sampler_.set_alarm(alarmed_ || episodes_.is_open());
  kinds_to_capture_ = recorder_.kinds_to_capture();
  lock.unlock();
  if (verdict.fault && !std::isfinite(verdict.fault->got) && record.gpu == nullptr) take_a_lead();
}

void Ledger::place_nan(std::string last_clean, std::string first_bad) {
  const std::lock_guard lock(mutex_);
  recorder_.record(LayerNan{std::move(last_clean), std::move(first_bad), wall_clock_ns()});
}

void Ledger::take_a_lead() {
  if (recorder_.process().ranks > 1 && !took_a_lead_.exchange(true))
    std::this_thread::sleep_for(std::chrono::nanoseconds(2 * kClockDoubtNs));
}

Finding Ledger::describe(const CallRecord& record, const Verdict& verdict) {
  const Problem& p = record.gemm.problem;
  return {.fault = *verdict.fault,
          .call = record.number,
          .time_ns = record.time_ns,
          .routine = record.routine,
          .m = p.m,
          .n = p.n,
          .k = p.k,
          .batch = p.batch,
          .type = std::string(info(p.d.type).name),
          .repaired = verdict.repaired,
          .label = record.labels.label_text(),
          .layer = record.labels.layer,
          .device = record.gpu != nullptr ? record.gpu->properties().address : "",
          .seen_ns = wall_clock_ns()};
}

void Ledger::place_in_history(Finding& finding) {
  const History& history = recorder_.history();
  finding.last_clean_call = history.last_clean_before(finding.call);
  uint64_t after = history.last_selected_before(finding.call);
  if (after + 1 == finding.call) return;
  const auto every = static_cast<uint64_t>(settings_.scan_every);
  if (every > 1 && sampler_.budget() == nullptr && finding.call % every == 0)
    after = finding.call - every;
  finding.sampled_after = after;
  finding.window = history.window(after, finding.call);
}

void Ledger::take_fault(const CallRecord& record, const Verdict& verdict, const Capture* capture,
                        uint64_t repeats) {
  Finding finding = describe(record, verdict);
  const Fault& fault = finding.fault;
  const bool non_finite = is_non_finite(fault.kind);
  const Episodes::Turn turn =
      non_finite ? episodes_.bad(record.gemm.problem, fault.overflow_like) : Episodes::Turn::none;
  finding.may_recover = turn != Episodes::Turn::none;
  if (finding.may_recover && fault.kind == Kind::nan && episode_nan_ == 0)
    episode_nan_ = finding.call;
  alarmed_ = alarmed_ || (!finding.may_recover && !std::isfinite(fault.got));

  // A GPU may already have scanned further calls when it is told to stop.
  const bool logs = log_.wants_finding() && !(settings_.stop_on_first && first_nan_ != 0);
  if (logs || recorder_.would_list(finding)) {
    place_in_history(finding);
    place_in_program(record, finding);
  }
  const Identity identity = record.plan->identity();
  finding.library = identity.library;
  finding.library_details = identity.details();
  if (record.gpu != nullptr && identity.kernel.empty()) {
    const GpuProperties& gpu = record.gpu->properties();
    finding.library_details =
        text("{}, GPU {}, {}", gpu.name, gpu.ordinal, algorithm_text(record.algorithm));
  }
  if (logs) log_.finding(finding, kernel_text(record.plan->kernel_name(), record.algorithm));
  if (std::isnan(fault.got) && first_nan_ == 0) first_nan_ = finding.call;
  if (std::isnan(fault.got) && settings_.stop_on_first) sampler_.stop();

  recorder_.record(finding, capture, watching());
  recorder_.count_repeats(finding, repeats);
  if (finding.may_recover) return settle(turn);
  mailbox_.post(finding);
  if (fails_on_faults(settings_) && (fault.kind == Kind::wrong_result || fault.kind == Kind::nan))
    fail(finding.call);
}

void Ledger::settle(Episodes::Turn turn) {
  if (turn == Episodes::Turn::recovered) {
    recorder_.withdraw();
    episode_nan_ = 0;
  }
  if (turn != Episodes::Turn::lasting) return;
  uphold(true);
  alarmed_ = true;
  if (fails_on_faults(settings_) && episode_nan_ != 0) fail(episode_nan_);
}

void Ledger::uphold(bool lasting) {
  for (const Finding& finding : recorder_.uphold(lasting, watching())) mailbox_.post(finding);
}

void Ledger::summarise() {
  recorder_.note_blind_spots();
  observer_.save();
  log_.end_window(counts().totals());
  log_.profile();
  if (watching() && !settings_.quiet_exit) say(recorder_.summary());
}

void Ledger::finish() {
  const std::lock_guard lock(mutex_);
  uphold(false);
  if (fails_on_faults(settings_) && episodes_.ends_badly() && episode_nan_ != 0) fail(episode_nan_);
  summarise();
}

// Not exit(): the program's handlers could wait for the very thread or call that we are in.
void Ledger::fail(uint64_t call) {
  uphold(false);
  counts().add(Tally::failed);
  say(text("ending process {} because of call {}, as {} asks", getpid(), call,
           settings_.fail ? "--fail" : "CHECK_NUMERICS=fail"));
  summarise();
  if (ftrylockfile(stdout) == 0) std::fflush(stdout);
  _exit(kFailStatus);
}

}  // namespace tg
