// What becomes of a call besides its running: its number, its line in the log, and all that follows
// from its verdict.
#pragma once

#include <atomic>
#include <mutex>

#include "check/episodes.h"
#include "check/sampler.h"
#include "record/recorder.h"
#include "record/scanner_log.h"
#include "runtime/call.h"
#include "runtime/mailbox.h"
#include "runtime/observer.h"

namespace tg {

class Ledger {
 public:
  Ledger(const Settings& settings, Sampler& sampler, bool forked);

  Counts& counts() { return recorder_.counts(); }
  Mailbox& mailbox() { return mailbox_; }
  ScannerLog& log() { return log_; }
  Observer& observer() { return observer_; }

  // Whether someone asked for this process to be watched: then findings are printed.
  bool watching() const { return watching_.load(std::memory_order_relaxed); }
  void start_watching() { watching_ = true; }

  uint64_t number(const Call& call, const Plan& plan) {
    if (!log_.logs_calls()) return counts().add(Tally::calls);
    return log_.call(counts(), call.routine, call.gemm,
                     kernel_text(plan.kernel_name(), call.algorithm));
  }
  void open(uint64_t number, const char* routine, const Glance& call, const Plan& plan,
            bool selected) {
    recorder_.history().open(number, {routine, plan.kernel_name(), call.algorithm, call.problem},
                             selected);
  }
  // In place of those two, for a call that is forwarded without a look.
  void pass(const Call& call, const Plan& native, const Status& why);

  void note_problem(const Gemm& gemm) { recorder_.note_problem(gemm); }

  // For the first run of a call, and for each replay. A fault may stand for several `repeats` more.
  // Under --fail it may end the process.
  void close(const CallRecord& record, const Verdict& verdict, const Capture* capture,
             uint64_t repeats = 0);

  void place_nan(std::string last_clean, std::string first_bad);

  // A bit for each Kind.
  uint32_t kinds_to_capture() const { return kinds_to_capture_; }
  // 0 if there has been none.
  uint64_t first_nan() const { return first_nan_; }

  // At exit.
  void finish();

 private:
  static Finding describe(const CallRecord& record, const Verdict& verdict);
  void place_in_history(Finding& finding);
  void take_fault(const CallRecord& record, const Verdict& verdict, const Capture* capture,
                  uint64_t repeats);
  // Keeps a job's first NaN from the other ranks for longer than their clocks are in doubt, so that
  // `report` can tell who had it first.
  void take_a_lead();
  void settle(Episodes::Turn turn);
  void uphold(bool lasting);
  void summarise();
  [[noreturn]] void fail(uint64_t call);

  const Settings& settings_;
  Sampler& sampler_;
  std::atomic<bool> watching_;
  Recorder recorder_;
  ScannerLog log_;
  Observer observer_;
  Mailbox mailbox_;
  std::atomic<uint32_t> kinds_to_capture_;
  std::atomic<uint64_t> first_nan_ = 0;
  std::atomic<bool> took_a_lead_ = false;

  std::mutex mutex_;  // A clean call takes it only while an episode is open.
  Episodes episodes_;
  uint64_t episode_nan_ = 0;  // The open episode's first.
  bool alarmed_ = false;      // By a finding that stands.
};

}  // namespace tg
