#include "record/trend.h"

#include <algorithm>
#include <cmath>

#include "core/text.h"

namespace tg {
namespace {

// The maximum counts as level while it stays within this factor, which is more than the noise from
// one batch to the next.
constexpr double kLevel = 2;
constexpr double kLeastGrowth = 100;
constexpr size_t kLeastCalls = 3;

// Returns the last call of the level stretch from which the maximum grew, if it did.
std::optional<size_t> start_of_growth(const std::vector<double>& maxima) {
  const auto end_of_level = [&](size_t first) -> size_t {
    return std::ranges::upper_bound(maxima, kLevel * maxima[first]) - maxima.begin();
  };
  std::optional<size_t> start;
  size_t longest = 0;
  for (size_t first = 0; first < maxima.size(); ++first) {
    const size_t end = end_of_level(first);
    if (maxima[end - 1] > maxima.back() / kLeastGrowth) break;
    // In steady growth all stretches are about equally long, and the earliest should win.
    if (end - first <= 2 * longest) continue;
    longest = end - first;
    start = end - 1;
  }
  if (!start) return std::nullopt;
  // The stretch that won may be only a part of a longer one.
  return end_of_level(*start) - 1 > *start + longest / 2 ? end_of_level(*start) - 1 : *start;
}

}  // namespace

void add_call(std::vector<CallMagnitude>& calls, uint64_t call, const Magnitudes& largest) {
  double most = 0;
  for (const double each : {largest.a, largest.b, largest.d})
    most = std::isfinite(each) ? std::max(most, each) : most;
  if (std::isnormal(most) && (calls.empty() || call > calls.back().call))
    calls.push_back({call, most});
}

std::optional<Trend> trend_of(std::span<const CallMagnitude> calls) {
  if (calls.size() < kLeastCalls) return std::nullopt;
  std::vector<double> maxima;
  for (const CallMagnitude& call : calls)
    maxima.push_back(std::max(call.largest, maxima.empty() ? 0 : maxima.back()));
  const size_t peak = std::ranges::max_element(maxima) - maxima.begin();
  const size_t near_peak =
      std::ranges::lower_bound(maxima, maxima.back() / kLevel) - maxima.begin();
  const std::optional<size_t> start = start_of_growth(maxima);
  // A maximum that was reached early on only shows that some calls have larger values than others.
  if (!start || *start >= peak || 4 * near_peak < calls.size())
    return Trend{calls.front().call, calls.back().call, maxima.back(), maxima.back()};
  return Trend{calls[*start].call, calls[peak].call, maxima[*start], maxima.back()};
}

std::string trend_text(const Trend& trend) {
  if (!trend.grew()) {
    return text("The values had not been growing: they were at most {:.3g} in calls {} to {}.",
                trend.to, trend.from_call, trend.to_call);
  }
  const double calls_per_decade = static_cast<double>(trend.to_call - trend.from_call) /
                                  (std::log10(trend.to) - std::log10(trend.from));
  return text("The values grew from {:.3g} at call {} to {:.3g} at call {}, on average {}.",
              trend.from, trend.from_call, trend.to, trend.to_call,
              calls_per_decade >= 1.5
                  ? text("tenfold every {:.0f} calls", calls_per_decade)
                  : text("{:.4g} times with each call", std::pow(10, 1 / calls_per_decade)));
}

}  // namespace tg
