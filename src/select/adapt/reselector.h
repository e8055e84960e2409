// Chooses, for one stream, the plan that replaces a caller's plan under a hint, or that challenges
// the library on the whole GPU. The times include those of the call's check.
//
// For each combination of a problem, its plan and a hint, it lists the candidates once, times them
// with events around the program's own launches, and remembers the fastest.
//
// The caller must hold the stream's lock.
#pragma once

#include <deque>
#include <unordered_map>

#include "select/adapt/alternatives.h"
#include "select/adapt/plan_timings.h"

namespace tg::adapt {

class Reselector {
 public:
  // Without `times_candidates`, the most promising candidate always runs.
  Reselector(const Device& gpu, bool times_candidates, bool logs)
      : gpu_(gpu), times_candidates_(times_candidates), logs_(logs) {}

  // The result stays valid until the next call of select().
  const std::shared_ptr<const Plan>& select(const Original& original, const SmHint& hint);
  // Call these before and after the launch of that plan.
  void before(Stream stream);
  void after(Stream stream, bool ran);

  // Collects the times of the launches that have finished.
  void collect();
  // Returns whether the candidates of the last select() have all been timed.
  bool decided() const { return last_ == nullptr || last_->timings.decided(); }

 private:
  struct Key {
    Problem problem;
    Limits limits;
    SmHint hint;
    const char* kernel;
    std::string_view only_backend;
    bool pinned;
    bool adds_c;

    bool operator==(const Key&) const = default;
    // Returns the key's hash, so that the type is its own hasher.
    size_t operator()(const Key& key) const;
  };
  struct Candidates {
    std::vector<std::shared_ptr<const Plan>> plans;  // Null stands for the original plan.
    PlanTimings timings;
    // It names the problem and the hint in the log.
    std::string label;
  };
  struct Events {
    Event start = nullptr;
    Event stop = nullptr;
  };
  struct TimedLaunch {
    Events events;
    std::shared_ptr<Candidates> candidates;
    // The position of the timed plan in `candidates->plans`.
    size_t index;
    // What the plan would gain from a dependent launch. The start event prevents that gain, so it
    // is subtracted from the measured time.
    double launch_overlap_ns;
    bool valid = true;
  };

  std::shared_ptr<Candidates> make_candidates(const Original& original, const SmHint& hint) const;
  bool has_spare_events();
  void announce(const Candidates& candidates, std::string_view how) const;

  const Device& gpu_;
  bool times_candidates_;
  bool logs_;
  std::unordered_map<Key, std::shared_ptr<Candidates>, Key> candidates_;
  const Candidates* last_ = nullptr;
  std::vector<Events> spare_;
  std::deque<TimedLaunch> in_flight_;
  // Whether the launch between select() and after() is timed.
  bool timing_now_ = false;
};

}  // namespace tg::adapt
