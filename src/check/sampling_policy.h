// Decides which calls are checked, and at which level.
//
// The scanner's settings select calls by their number, and the budget then samples among those. A
// call that is left out costs a few loads and no floating-point operation.
#pragma once

#include <array>
#include <atomic>
#include <bitset>
#include <memory>

#include "check/replay_sampling.h"
#include "core/finding.h"
#include "core/settings.h"
#include "core/shape_key.h"

namespace tg {

class FirstCalls {
 public:
  // Counts a call, and returns whether it is among its problem's first.
  bool take(const ShapeKey& problem);

 private:
  // A hash table. Each entry has a problem's tag, and in the low bits the count of its calls. A
  // problem that finds no free entry is treated as already seen.
  std::array<std::atomic<uint32_t>, 1 << 16> seen_{};
};

// Limits the time spent on checks to a share of the time that has passed.
class Budget {
 public:
  using Clock = int64_t (*)();

  Budget(int64_t parts_per_million, uint64_t seed, Clock clock);

  // Returns whether to check a call. A problem's first calls are always checked, and the others at
  // random.
  bool admits(uint64_t number, const ShapeKey& problem);
  void spend(int64_t ns);
  int64_t parts_per_million() const { return parts_per_million_; }

  // Sets the probability with which the replays of a captured call are checked.
  void limit_replays(ReplaySampling& replays, const ShapeKey& problem, double check_ns,
                     double call_ns);

 private:
  void adjust();

  int64_t parts_per_million_;
  uint64_t seed_;
  Clock clock_;
  int64_t start_ns_;
  std::atomic<int64_t> spent_ns_ = 0;
  std::atomic<int64_t> typical_ns_ = 0;    // A moving average of the time that one check takes.
  std::atomic<uint64_t> probability_ = 0;  // The probability of a check, in units of 2^-32.
  FirstCalls first_calls_;
};

// Picks the captured calls that get a check's nodes under a budget. A node costs time at every
// replay even if it does nothing, so short calls cannot all have them. The choice depends only on
// the calls so far in the capture, so that a capture of the same calls gets the same nodes.
class NodePicker {
 public:
  // `call_ns` is an estimate. The first call of each problem in a capture is always picked.
  bool picks(uint64_t capture, const ShapeKey& problem, double call_ns, int64_t parts_per_million);

 private:
  uint64_t capture_ = 0;
  double credit_ns_ = 0;
  std::bitset<1024> seen_;  // By the hash of the problem.
};

class SamplingPolicy {
 public:
  SamplingPolicy(const Settings& settings, uint64_t seed, Budget::Clock clock);

  // A process is watched once it has made an intercepted call, or has asked to be by a setting or
  // through the API. Its calls are then checked by default, and its findings are printed.
  bool watching() const { return watching_.load(std::memory_order_relaxed); }
  void start_watching() { watching_ = true; }
  void stop_watching() { watching_ = false; }

  // The level of a call that is selected and within the budget, unless its caller names a level.
  CheckLevel default_level() const { return watching() ? full_ : CheckLevel::off; }
  // Returns whether the policy may leave calls out.
  bool samples() const {
    return from_ > 1 || until_ != UINT64_MAX || every_ > 1 || stops_ || budget_;
  }
  // Returns whether every selected call is at least scanned.
  bool always_scans() const { return scans_; }
  // It selects one call in this many.
  uint64_t interval() const { return every_; }
  // Null if there is no budget.
  Budget* budget() const { return budget_.get(); }

  bool selects(uint64_t number) const {
    return number >= from_ && number <= until_ && !stopped_.load(std::memory_order_relaxed) &&
           (every_ == 1 || number % every_ == 0 || nan_present());
  }
  // Returns the level of a selected call that the budget leaves out.
  CheckLevel least_level() const {
    return scans_ || nan_present() ? CheckLevel::scan : CheckLevel::off;
  }

  // Returns the rule for a call that is captured in a graph. The two times are estimates.
  ReplaySampling for_replays(uint64_t number, const ShapeKey& problem, double check_ns,
                             double call_ns) const;

  void stop() { stopped_ = true; }
  // While this is set, the interval is ignored, and a call that the budget leaves out is still
  // scanned.
  void set_nan_present(bool nan_present) { nan_present_ = nan_present; }

 private:
  bool nan_present() const { return nan_present_.load(std::memory_order_relaxed); }

  uint64_t from_;
  uint64_t until_;
  uint64_t every_;
  bool stops_;  // Whether checking stops at the first NaN.
  bool scans_;  // Whether the scanner is on, so that every selected call is at least scanned.
  CheckLevel full_;
  std::unique_ptr<Budget> budget_;
  std::atomic<bool> watching_;
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> nan_present_ = false;
};

// Remembers the problems whose checksum failed when the input that they overwrite was too large to
// copy. Their later calls copy it anyway, so that a suspect can be confirmed.
class ProblemsNeedingCopy {
 public:
  void add(const ShapeKey& key) { hashes_[key.hash() % hashes_.size()] = key.hash(); }
  bool holds(const ShapeKey& key) const {
    const uint64_t hash = key.hash();
    return hashes_[hash % hashes_.size()].load(std::memory_order_relaxed) == hash;
  }

 private:
  std::array<std::atomic<uint64_t>, 256> hashes_{};
};

}  // namespace tg
