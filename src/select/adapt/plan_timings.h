// Finds the fastest of several candidate plans, from the times of the program's own launches.
//
// The candidates take turns until each has been timed equally often. The times arrive later than
// the launches, and until all are in, an untimed launch runs the previous winner, or else the first
// candidate. Nothing here calls the GPU.
#pragma once

#include <cstddef>
#include <vector>

namespace tg::adapt {

class PlanTimings {
 public:
  // When a cotenant comes in bursts, a single time depends on luck. So each candidate is then timed
  // more often, over many bursts, and judged by its mean instead of its median. `launch_ns` is a
  // rough estimate of one launch's time.
  PlanTimings(size_t candidates, bool bursts, double launch_ns);
  // For two plans on the whole GPU, whose times are close. `favoured` runs until they are known.
  static PlanTimings of_two(size_t favoured);

  // Returns whether the next launch should be timed. If so, start() returns the candidate to run.
  bool wants_time() const { return started_ < total() && pause_ == 0; }
  size_t start();
  // Call it once for each start(), with `ns` 0 if the launch failed. Returns whether this was the
  // last time that was missing.
  bool finish(size_t candidate, double ns);

  // Counts a launch that is not timed, and returns the candidate that it should run.
  size_t next_untimed();
  size_t fastest() const { return fastest_; }
  bool decided() const { return finished_ == total(); }

 private:
  size_t total() const { return times_.size() > 1 ? times_.size() * rounds_ : 0; }
  double score(std::vector<double>& times) const;

  bool bursts_;
  // A round times each candidate once.
  size_t rounds_;
  size_t warm_up_rounds_ = 0;  // The first of those, whose times do not count.
  // Whether every second round runs backwards, so that a pattern in the program's calls, or a drift
  // of the clocks, favours neither plan.
  bool alternates_ = false;
  size_t pause_after_round_;  // The untimed launches between two rounds.
  // How many of those are left before the next round.
  size_t pause_ = 0;
  std::vector<std::vector<double>> times_;  // In nanoseconds, for each candidate.
  size_t started_ = 0;
  size_t finished_ = 0;
  size_t fastest_ = 0;
  size_t launches_since_decision_ = 0;
};

}  // namespace tg::adapt
