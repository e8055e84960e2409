// Decides what follows from a verdict: whether it becomes a finding, who is told of it, and whether
// the process ends.
//
// A NaN that may be a loss scaler's overflow is held back until its episode has recovered or
// lasted; check/episodes.h has that rule. Every other fault is recorded at once, so that it
// survives the death of the process. One lock orders the findings, and a clean call takes it only
// while an episode is open.
#pragma once

#include <atomic>
#include <mutex>

#include "check/episodes.h"
#include "check/sampling_policy.h"
#include "record/recorder.h"
#include "record/scanner_log.h"
#include "record/suppressions.h"
#include "runtime/call_sites.h"
#include "runtime/call_timer.h"
#include "runtime/finding_queue.h"

namespace tg {

class FindingPublisher {
 public:
  FindingPublisher(const Settings& settings, SamplingPolicy& policy, Recorder& recorder,
                   ScannerLog& log, CallTimer& timer);

  // Takes the verdict of a checked call. A graph's replays may have had the same fault `repeats`
  // more times. Under --fail, this may end the process.
  void take_verdict(const CallRecord& record, const Verdict& verdict, const Capture* capture,
                    uint64_t repeats);

  // While no episode is open, count_clean() may stand in for the verdicts of clean calls.
  bool has_open_episode() const { return episodes_.is_open(); }
  void count_clean(uint64_t calls) { episodes_.count_clean(calls); }

  // Records the two layers between which a NaN first appeared.
  void place_nan(std::string last_clean, std::string first_bad);

  // Takes a finding of --ops. See followed_operators.h.
  void take_operator_finding(Finding finding, const Capture* capture);

  // These are the functions of the C API with the same names.
  void set_printing(bool printing) { printing_ = printing; }
  void allow_non_finite(bool allowed) { allows_non_finite_ = allowed; }
  void add_cell(const std::string& file, std::string name, std::string source);
  void forget_incidents();
  void end_episode();

  bool prints() const { return printing_ && policy_.watching(); }
  bool expects_repairs() const { return settings_.repair; }

  FindingQueue& queue() { return queue_; }

  // Has a bit set for each Kind whose quota of captures is not used up.
  uint32_t kinds_to_capture() const { return kinds_to_capture_; }
  bool wants_capture(Kind kind) const {
    return (kinds_to_capture_ >> static_cast<int>(kind) & 1) != 0;
  }
  // The number of the first call that gave a NaN, or 0.
  uint64_t first_nan() const { return first_nan_; }

  // At exit, publishes what was held back, and then the summary.
  void finish();

 private:
  bool is_left_to_operators(const CallRecord& record, const Finding& finding);
  bool is_suppressed(const Finding& finding) const;
  void take_fault(const CallRecord& record, const Verdict& verdict, const Capture* capture,
                  uint64_t repeats);
  void delay_first_nan();
  void follow_episode(Episodes::Outcome outcome);
  void publish_held_back(bool lasting);
  void summarise();
  [[noreturn]] void end_process(uint64_t call);

  const Settings& settings_;
  SamplingPolicy& policy_;
  Recorder& recorder_;
  ScannerLog& log_;
  CallTimer& timer_;
  FindingQueue queue_;
  std::atomic<uint32_t> kinds_to_capture_;
  std::atomic<uint64_t> first_nan_ = 0;
  std::atomic<bool> has_delayed_ = false;
  std::atomic<bool> printing_ = true;
  std::atomic<bool> allows_non_finite_ = false;
  const Suppressions suppressions_;

  std::mutex mutex_;
  CallSites call_sites_;
  Episodes episodes_;
  uint64_t episode_nan_ = 0;      // The first call of the open episode that gave a NaN.
  bool has_lasting_nan_ = false;  // Whether a NaN or an Inf has been published.
};

}  // namespace tg
