#include "select/contest.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace tg {
namespace {

// The first calls of a problem fault in pages and start threads, so they are not compared.
constexpr uint64_t kWarmUp = 4;
// One call of this size is warm-up enough, and more would be a large part of a short program.
constexpr double kFlopsOfLongCall = 2e8;
constexpr uint64_t kLeastPause = 32;
// Each round begins after at least this many times the calls of the one before.
constexpr uint64_t kGrowth = 4;
constexpr double kCostOfRounds = 0.02;
// The first round is short, so that a short program gains from it too.
constexpr size_t kFirstSamples = 7;
// A round ends after a few samples if they differ by this factor.
constexpr double kClearWin = 1.5;
constexpr size_t kFewSamples = 2;
// A call that takes this many times as long as the fastest has been interrupted.
constexpr double kLongestUndisturbed = 1.5;

double factor_of(double speedup) { return std::max(speedup, 1 / speedup); }

// Returns how many calls of the leader pay for a round in which the loser runs up to `samples`.
uint64_t pause_for(double speedup, size_t samples) {
  if (speedup == 0) return kLeastPause;
  const double factor = factor_of(speedup);
  const auto losing_calls = static_cast<double>(factor > kClearWin ? kFewSamples : samples);
  return static_cast<uint64_t>(
      std::clamp<double>(losing_calls * (factor - 1) / kCostOfRounds, kLeastPause, 1e6));
}

uint64_t first_pause(const Contest::Prior& prior) {
  return prior.trusted ? pause_for(prior.speedup, kFirstSamples) : kWarmUp;
}

}  // namespace

template <size_t kRoom>
void Contest::Samples<kRoom>::add(double value) {
  if (count == values.size()) return;
  size_t place = count++;
  for (; place > 0 && values[place - 1] > value; --place) values[place] = values[place - 1];
  values[place] = value;
}

Contest::Contest(const Prior& prior)
    : next_(prior.leader), known_(prior), round_starts_(first_pause(prior)) {}

void Contest::start_from(Contest& other, bool comparable) {
  if (other.busy_.exchange(true, std::memory_order_acquire)) return;
  const Prior prior = comparable ? other.known_ : Prior{.leader = other.known_.leader};
  other.busy_.store(false, std::memory_order_release);
  if (busy_.exchange(true, std::memory_order_acquire)) return;
  if (timings_ == 0 && known_.speedup == 0) {
    known_ = prior;
    next_ = prior.leader;
    round_starts_ = first_pause(prior);
  }
  busy_.store(false, std::memory_order_release);
}

double Contest::result_of_round() const {
  const auto& [library, own] = samples_;
  const size_t count = std::min(library.count, own.count);
  if (count >= (measured_speedup() > 0 ? kMostSamples : kFirstSamples)) return ratios_.median();
  if (count < kFewSamples) return 0;
  // Noise only ever adds time, so among few samples the fastest are the most telling.
  const double speedup = library.values[0] / own.values[0];
  return factor_of(speedup) > kClearWin ? speedup : 0;
}

// Compares the fastest call of each contestant, then the second fastest, and so on. So a delayed
// call tends to be compared with another that was delayed.
void Contest::pool_differences() {
  const auto& [library, own] = samples_;
  const size_t count = std::min(library.count, own.count);
  // The median of a short round is not safe from a single interruption.
  const double limit = count < kFirstSamples ? kLongestUndisturbed : INFINITY;
  for (size_t i = 0; i < count; ++i) {
    differences_.add(std::min(library.values[i], limit * library.values[0]) -
                     std::min(own.values[i], limit * own.values[0]));
  }
}

void Contest::play_round(const Timing& timing, Outcome& outcome) {
  if (timings_ > round_starts_) {
    const auto index = static_cast<size_t>(timing.contestant);
    samples_[index].add(unpaired_[index] = timing.ns / timing.flops);
    if (const auto [library, own] = unpaired_; library > 0 && own > 0) {
      ratios_.add(library / own);
      unpaired_ = {};
    }
  }
  const double speedup = result_of_round();
  if (speedup == 0) {
    // The turns follow the Thue-Morse sequence, ABBA BAAB and so on. Plain alternation would give
    // each contestant the same calls of a program's loop every time.
    const bool challenges = std::popcount(timings_ - round_starts_) % 2 == 0;
    const bool own_leads = known_.leader == Contestant::own;
    next_ = own_leads != challenges ? Contestant::own : Contestant::library;
    return;
  }
  known_ = {.leader = winner_at(speedup),
            .speedup = speedup,
            .basis = SavingBasis::timed,
            .trusted = true};
  next_ = known_.leader;
  measured_ = speedup;
  refining_ends_ = known_.leader == Contestant::own ? timings_ + kRecent : 0;
  pool_differences();
  samples_ = {};
  ratios_ = {};
  unpaired_ = {};
  round_starts_ = std::max(kGrowth * timings_, timings_ + pause_for(speedup, kMostSamples));
  outcome.round_ended = true;
}

// Returns the lower quartile of our latest times. It follows a machine whose speed changes, but
// not the delays of single calls.
double Contest::undisturbed_ns_per_flop() const {
  Samples<kRecent> sorted;
  for (size_t i = 0; i < std::min<uint64_t>(own_timings_, kRecent); ++i) sorted.add(recent_own_[i]);
  return sorted.count > 0 ? sorted.values[(sorted.count - 1) / 4] : 0;
}

// A later run has only this speedup, and applies it to its own undisturbed time.
void Contest::refine_speedup() {
  const double speedup = 1 + differences_.median() / undisturbed_ns_per_flop();
  if (winner_at(speedup) == Contestant::own) measured_ = known_.speedup = speedup;
}

Saving Contest::settle() {
  if (known_.speedup == 0) return {};
  const double own_ns = std::exchange(unsettled_ns_, 0);
  const double flops = std::exchange(unsettled_flops_, 0);
  // A delay would have lasted no longer in the library, so the ratio must not multiply it.
  double saved_ns = (known_.speedup - 1) * undisturbed_ns_per_flop() * flops;
  if (known_.library_ns_per_flop > 0) saved_ns = known_.library_ns_per_flop * flops - own_ns;
  if (measured_speedup() > 0) {
    timed_flops_ += flops;
    const double total = differences_.median() * timed_flops_;
    saved_ns = total - std::exchange(timed_saving_ns_, total);
  }
  return {known_.basis, std::llround(saved_ns), std::exchange(unsettled_calls_, 0)};
}

Contest::Outcome Contest::record(const Timing& timing) {
  if (timing.ns <= 0 || timing.flops <= 0 || busy_.exchange(true, std::memory_order_acquire))
    return {};
  Outcome outcome;
  if (timing.contestant == Contestant::own) {
    unsettled_ns_ += timing.ns * static_cast<double>(timing.calls);
    unsettled_flops_ += timing.flops * static_cast<double>(timing.calls);
    unsettled_calls_ += timing.calls;
    recent_own_[own_timings_++ % kRecent] = timing.ns / timing.flops;
  }
  if (timings_ == 0 && !known_.trusted && known_.leader == Contestant::library &&
      timing.flops >= kFlopsOfLongCall)
    round_starts_ = 1;
  if (++timings_ >= round_starts_) play_round(timing, outcome);
  if (timings_ <= refining_ends_) refine_speedup();
  if (unsettled_calls_ > 0 || outcome.round_ended) outcome.saving = settle();
  busy_.store(false, std::memory_order_release);
  return outcome;
}

}  // namespace tg
