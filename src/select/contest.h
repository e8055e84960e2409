// Decides from the times of the program's own calls whether its library or our plan is faster, for
// one class of problem.
//
// The leader runs the calls. From time to time there is a round, in which the two take turns, so
// that they meet the same noise. The faster one then leads. No call is ever run twice, so a round
// costs only the calls that the slower one gets. The next round comes late enough to keep that cost
// to a fiftieth of the time, and corrects a result that was noise, or that no longer holds.
//
// It also estimates what our calls saved, from the median difference between the two contestants'
// times in the rounds. Scaling our own time by their ratio would be biased in both directions.
// Delays add about the same time to either contestant, and a ratio counts a part of each as saved.
// And our call is slow just after one of the library, which lowers a large ratio by a third.
//
// A Contest reads no clock, never waits and never allocates.
#pragma once

#include <array>
#include <atomic>

#include "record/saving.h"

namespace tg {

enum class Contestant : uint8_t { library, own };

class Contest {
 public:
  // What is known before the first call.
  struct Prior {
    Contestant leader = Contestant::library;
    double speedup = 0;  // The library's time over ours, or 0 if that is not known.
    SavingBasis basis = SavingBasis::timed;
    // A calibration knows the library's speed better than the ratio, and gives it here.
    double library_ns_per_flop = 0;
    bool trusted = false;  // There is no hurry to challenge the leader.
  };

  // The time of one call, which stands for `calls` of them.
  struct Timing {
    Contestant contestant;
    double ns;
    double flops;
    uint64_t calls = 1;
  };

  struct Outcome {
    Saving saving;  // It also corrects that of our earlier calls, if a round has ended.
    bool round_ended = false;
  };

  // The library keeps its calls unless we are clearly faster.
  static Contestant winner_at(double speedup) {
    return speedup > 1.03 ? Contestant::own : Contestant::library;
  }

  explicit Contest(const Prior& prior);

  // Says who runs the next call.
  Contestant next() const { return next_.load(std::memory_order_relaxed); }

  // A timing is dropped if another thread is recording one.
  Outcome record(const Timing& timing);

  // Takes over the other's leader, and its speedup too if `comparable`. It does nothing once this
  // contest has knowledge of its own.
  void start_from(Contest& other, bool comparable);

  // Returns the speedup that the rounds measured, or 0 before the first has ended. If we won, it is
  // refined during our next few calls, which no longer follow a call of the library.
  double measured_speedup() const { return measured_.load(std::memory_order_relaxed); }

 private:
  static constexpr size_t kMostSamples = 15;

  // There are ever longer pauses between rounds, so this is enough for 10^8 timings.
  static constexpr size_t kMostPooled = 12 * kMostSamples;
  static constexpr size_t kRecent = 7;

  // It keeps its values sorted, and ignores those for which it has no room.
  template <size_t kRoom>
  struct Samples {
    std::array<double, kRoom> values{};
    size_t count = 0;

    void add(double value);
    double median() const { return (values[(count - 1) / 2] + values[count / 2]) / 2; }
  };

  // Returns the speedup if the round has enough samples, and otherwise 0.
  double result_of_round() const;
  void pool_differences();
  void play_round(const Timing& timing, Outcome& outcome);
  double undisturbed_ns_per_flop() const;
  void refine_speedup();
  Saving settle();

  std::atomic<Contestant> next_;
  std::atomic<double> measured_ = 0;
  std::atomic<bool> busy_ = false;  // It guards the fields below.

  Prior known_;
  uint64_t timings_ = 0;
  uint64_t round_starts_;  // The number of timings after which the next round begins.
  // Each contestant's times in this round, in nanoseconds for each flop.
  std::array<Samples<kMostSamples>, 2> samples_;
  // The library's time over ours, in calls that followed each other. A machine's speed drifts, so
  // these vary less than the times do.
  Samples<kMostSamples> ratios_;
  std::array<double, 2> unpaired_{};

  // The library's time for each flop less ours, from all rounds. The saving does not rest on the
  // rounds' own results, because a round ends early just when its first samples are extreme.
  Samples<kMostPooled> differences_;
  double timed_flops_ = 0;      // Of our calls whose saving rests on those differences.
  double timed_saving_ns_ = 0;  // What has been reported for them.

  // A ring of our latest times, in nanoseconds for each flop.
  std::array<double, kRecent> recent_own_{};
  uint64_t own_timings_ = 0;
  uint64_t refining_ends_ = 0;  // The last timing at which the speedup is refined.
  // The totals of our calls whose saving has not been reported.
  double unsettled_ns_ = 0;
  double unsettled_flops_ = 0;
  uint64_t unsettled_calls_ = 0;
};

}  // namespace tg
