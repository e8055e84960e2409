#include "check/sampling_policy.h"

#include <algorithm>

#include "core/random.h"

namespace tg {
namespace {

constexpr uint32_t kFirstCalls = 2;
constexpr uint32_t kCallBits = 3;
constexpr int kMostAttempts = 8;

// With credit for this many typical checks, the next call is certain to be checked. Credit beyond
// that is discarded.
constexpr int64_t kChecksSaved = 8;
// First calls may run up a debt, but sampling stops for no longer than this to pay it off.
constexpr int64_t kLongestPauseMs = 10'000;
// Reading the clock costs more than a skipped call should, so it is done only once in this many
// calls, or for a large call.
constexpr uint64_t kCallsPerReading = 64;
constexpr int64_t kLargeSize = 4096;

}  // namespace

bool FirstCalls::take(const ShapeKey& problem) {
  const uint64_t hash = problem.hash();
  const auto tag = static_cast<uint32_t>(hash >> 32) << kCallBits;
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    std::atomic<uint32_t>& entry = seen_[(hash + attempt) % seen_.size()];
    const uint32_t stored = entry.load(std::memory_order_relaxed);
    const uint32_t calls = stored % (1U << kCallBits);
    if (stored != 0 && stored - calls != tag) continue;
    if (calls == kFirstCalls) return false;
    // If two threads update the entry at once, that only costs one check more or less.
    entry.store(tag + calls + 1, std::memory_order_relaxed);
    return true;
  }
  return false;
}

Budget::Budget(int64_t parts_per_million, uint64_t seed, Clock clock)
    : parts_per_million_(parts_per_million), seed_(seed), clock_(clock), start_ns_(clock()) {}

bool Budget::admits(uint64_t number, const ShapeKey& problem) {
  if (first_calls_.take(problem)) return true;
  const Sizes& sizes = problem.sizes;
  if (number % kCallsPerReading == 0 || std::max(sizes[0] * sizes[1], sizes[2]) > kLargeSize) {
    adjust();
  }
  return random_bits(seed_, number) >> 32 < probability_.load(std::memory_order_relaxed);
}

void Budget::spend(int64_t ns) {
  spent_ns_ += ns;
  const int64_t typical = typical_ns_;
  typical_ns_ = typical == 0 ? ns : typical + (ns - typical) / 8;
  adjust();
}

void Budget::adjust() {
  // The credit is the budget's share of the elapsed time, less the time spent on checks. The
  // probability of a check rises in proportion to it.
  const int64_t earned = (clock_() - start_ns_) / 1000 * parts_per_million_ / 1000;
  const int64_t enough = kChecksSaved * std::clamp<int64_t>(typical_ns_, 1, INT32_MAX);
  const int64_t credit = earned - spent_ns_;
  const int64_t kept = std::clamp(credit, -kLongestPauseMs * parts_per_million_, enough);
  if (kept != credit) spent_ns_ += credit - kept;
  // This is kept / enough in units of 2^-32. The shift is split so that it cannot overflow.
  probability_ = (std::max<int64_t>(kept, 0) << 24) / enough << 8;
}

void Budget::limit_replays(ReplaySampling& replays, const ShapeKey& problem, double check_ns,
                           double call_ns) {
  const double probability = 1e-6 * static_cast<double>(parts_per_million_) * call_ns / check_ns;
  replays.budgeted = true;
  replays.takes_first = first_calls_.take(problem);
  replays.probability = static_cast<uint32_t>(std::min(probability, 1.0) * UINT32_MAX);
  replays.seed = static_cast<uint32_t>(random_bits(seed_, replays.number));
}

bool NodePicker::picks(uint64_t capture, const ShapeKey& problem, double call_ns,
                       int64_t parts_per_million) {
  constexpr double kIdleNodesNs = 4000;
  constexpr double kShareOfBudget = 0.5;
  if (capture != capture_) *this = {};
  capture_ = capture;
  credit_ns_ += kShareOfBudget * 1e-6 * static_cast<double>(parts_per_million) * call_ns;
  const size_t bit = problem.hash() % seen_.size();
  if (seen_[bit] && credit_ns_ < kIdleNodesNs) return false;
  seen_[bit] = true;
  credit_ns_ -= kIdleNodesNs;
  return true;
}

SamplingPolicy::SamplingPolicy(const Settings& settings, uint64_t seed, Budget::Clock clock)
    : from_(settings.scan_from),
      until_(settings.scan_until > 0 ? settings.scan_until : UINT64_MAX),
      every_(std::max<int64_t>(settings.scan_every, 1)),
      stops_(settings.stop_on_first),
      scans_(settings.check_numerics != "off"),
      full_(scans_ ? CheckLevel::scan : CheckLevel::off),
      watching_(!settings.out.empty() || scans_ || settings.log_mask != 0 || settings.fail ||
                settings.repair) {
  if (!settings.no_check) full_ = CheckLevel::verify;
  if (settings.budget.parts_per_million > 0 && !settings.no_check)
    budget_ = std::make_unique<Budget>(settings.budget.parts_per_million, seed, clock);
}

ReplaySampling SamplingPolicy::for_replays(uint64_t number, const ShapeKey& problem,
                                           double check_ns, double call_ns) const {
  using Rule = ReplaySampling::Rule;
  if (!samples()) return {};
  const bool in_window = number >= from_ && number <= until_ && !stopped_;
  ReplaySampling replays{.rule = in_window ? Rule::some : Rule::none,
                         .scans_rest = scans_,
                         .number = static_cast<uint32_t>(number),
                         .every = static_cast<uint32_t>(std::min<uint64_t>(every_, UINT32_MAX))};
  if (budget_) budget_->limit_replays(replays, problem, check_ns, call_ns);
  return replays;
}

}  // namespace tg
