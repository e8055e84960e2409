// Distinguishes an overflow that a loss scaler recovers from, from a NaN that lasts.
//
// Training in f16 scales its gradients up until they overflow, drops that step, and goes on with a
// smaller scale. So an overflow in f16 opens an episode, which every later NaN or Inf joins. Here a
// call is bad if its output has a NaN or an Inf.
//
// The episode has recovered once each kind of call that went bad has run clean again, with no bad
// call in between. It is lasting once the bad calls have gone on for longer than a loss scaler
// explains. Its findings are withdrawn in the first case, and published in the second.
#pragma once

#include <atomic>
#include <cstdint>
#include <set>

#include "core/operation.h"

namespace tg {

// Only is_open() and count_clean() are thread-safe. The caller must serialise the other functions.
class Episodes {
 public:
  // What a call means for the episode.
  enum class Outcome {
    none,       // Nothing changes. A bad call is an ordinary finding.
    pending,    // The call is part of an episode that may yet recover.
    recovered,  // The episode has ended, and its findings are to be withdrawn.
    lasting,    // The episode has just proved lasting, and its findings stand.
  };

  // Records a bad call. `overflow_like` is that of its Fault.
  Outcome bad(const Operation& operation, bool overflow_like);

  // Report a clean call to clean() while an episode is open, and otherwise to count_clean().
  bool is_open() const { return open_.load(std::memory_order_relaxed); }
  Outcome clean(const Operation& operation);
  void count_clean(uint64_t calls = 1) { clean_run_.fetch_add(calls, std::memory_order_relaxed); }

  // Ends the open episode, if there is one, without a verdict on it.
  void close() {
    open_ = false;
    recoveries_ = 0;
  }

  // Returns whether the open episode should count as a failure if the program ends now. A program
  // that has recovered before would probably do so again.
  bool unlikely_to_recover() const {
    return is_open() && !lasting_ && (recoveries_ == 0 || is_lone_nan());
  }

 private:
  // Returns whether the episode is a single NaN without an overflow, which opened an episode only
  // because it came right after a recovery.
  bool is_lone_nan() const { return !began_with_overflow_ && bad_calls_ == 1; }

  std::atomic<bool> open_ = false;
  std::atomic<uint64_t> clean_run_ = 0;  // The clean calls since the last bad one.
  uint64_t recoveries_ = 0;

  // These describe the open episode, or else the last one.
  bool began_with_overflow_ = false;
  bool lasting_ = false;
  uint64_t clean_before_ = 0;  // The consecutive clean calls before it opened.
  uint64_t bad_calls_ = 0;
  uint64_t bad_run_ = 0;          // The bad calls since the last clean one.
  uint64_t bad_passes_ = 0;       // An estimate of its passes that had a bad call.
  std::set<uint64_t> went_bad_;   // The signatures of its bad calls.
  std::set<uint64_t> ran_clean_;  // Those that have run clean since the last bad call.
};

}  // namespace tg
