#include "select/adapt/plan_timings.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tg::adapt {
namespace {

constexpr size_t kRounds = 5;
// It is even, so that each of two plans goes first equally often.
constexpr size_t kRoundsOfTwo = 8;
constexpr size_t kRoundsUnderBursts = 32;
constexpr double kPauseUnderBurstsNs = 1e6;
// The candidates are timed again after this many launches for each timed one. The same number of
// free SMs may later mean other SMs, or a cotenant that uses more of the memory.
constexpr size_t kLaunchesPerTimedOne = 200;

}  // namespace

PlanTimings::PlanTimings(size_t candidates, bool bursts, double launch_ns)
    : bursts_(bursts),
      rounds_(bursts ? kRoundsUnderBursts : kRounds),
      pause_after_round_(
          bursts ? static_cast<size_t>(kPauseUnderBurstsNs / std::max(launch_ns, 1e3)) : 0),
      times_(candidates) {}

PlanTimings PlanTimings::of_two(size_t favoured) {
  PlanTimings timings(2, false, 0);
  // A plan's first runs are checked more thoroughly, and so take longer.
  timings.warm_up_rounds_ = 2;
  timings.rounds_ = timings.warm_up_rounds_ + kRoundsOfTwo;
  timings.alternates_ = true;
  timings.fastest_ = favoured;
  return timings;
}

size_t PlanTimings::start() {
  const size_t round = started_ / times_.size();
  const size_t turn = started_++ % times_.size();
  if (turn + 1 == times_.size()) pause_ = pause_after_round_;
  return alternates_ && round % 2 == 1 ? times_.size() - 1 - turn : turn;
}

double PlanTimings::score(std::vector<double>& times) const {
  if (times.empty()) return INFINITY;
  std::ranges::sort(times);
  if (!bursts_) return (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
  // The slowest time is left out, because that launch may have waited for the host.
  const size_t kept = times.size() - times.size() / 32;
  return std::accumulate(times.data(), times.data() + kept, 0.0) / static_cast<double>(kept);
}

bool PlanTimings::finish(size_t candidate, double ns) {
  if (ns > 0 && finished_ >= warm_up_rounds_ * times_.size()) times_[candidate].push_back(ns);
  if (++finished_ < total()) return false;
  double best = INFINITY;
  for (size_t i = 0; i < times_.size(); ++i) {
    if (const double own = score(times_[i]); own < best) {
      best = own;
      fastest_ = i;
    }
    times_[i].clear();
  }
  return true;
}

size_t PlanTimings::next_untimed() {
  if (pause_ > 0) --pause_;
  if (decided() && ++launches_since_decision_ > kLaunchesPerTimedOne * total())
    started_ = finished_ = launches_since_decision_ = 0;
  return fastest_;
}

}  // namespace tg::adapt
