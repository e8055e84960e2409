#include "record/trend.h"

#include <gtest/gtest.h>

#include <cmath>
#include <functional>

#include "core/random.h"

namespace tg {
namespace {

// A step has calls of very different sizes, and each call has some noise.
Trend trend_of_steps(int steps, const std::function<double(int)>& scale_at) {
  constexpr std::array kCallsOfStep = {3.0, 40.0, 0.001, 900.0, 0.2};
  std::vector<CallMagnitude> calls;
  for (int step = 0; step < steps; ++step) {
    for (const double size : kCallsOfStep) {
      const double noise = 1 + static_cast<double>(random_bits(1, calls.size()) % 100) / 200;
      add_call(calls, calls.size() + 1, {.d = size * noise * scale_at(step)});
    }
  }
  return trend_of(calls).value();
}

TEST(Trend, StableOrShrinkingValuesDidNotGrow) {
  for (const int steps : {5, 50, 800}) {
    EXPECT_FALSE(trend_of_steps(steps, [](int) { return 1.0; }).grew()) << steps;
    EXPECT_FALSE(trend_of_steps(steps, [](int step) { return 1.0 / (1 + step); }).grew()) << steps;
  }
}

TEST(Trend, GrowthIsDatedToWithinAFewDoublings) {
  for (const int start : {10, 100, 700}) {
    for (const double rate : {1.2, 2.0, 30.0}) {
      const Trend trend = trend_of_steps(
          start + 60, [&](int step) { return std::pow(rate, std::max(step - start, 0)); });
      ASSERT_TRUE(trend.grew());
      const double steps_to_double = 1 / std::log2(rate);
      EXPECT_NEAR(static_cast<double>(trend.from_call) / 5, start, 2 + 3 * steps_to_double)
          << start << " " << rate;
      EXPECT_GT(trend.to, 900 * std::pow(rate, 59) * 0.99);
    }
  }
}

TEST(Trend, GrowthFromTheStartBeginsInTheFirstSteps) {
  const Trend trend = trend_of_steps(100, [](int step) { return std::pow(3.0, step); });
  EXPECT_TRUE(trend.grew());
  EXPECT_LE(trend.from_call, 15);
}

TEST(Trend, UnknownAndNonFiniteMagnitudesAreLeftOut) {
  std::vector<CallMagnitude> calls;
  add_call(calls, 1, {});
  add_call(calls, 2, {INFINITY, NAN, 4});
  add_call(calls, 2, {1, 1, 1});
  ASSERT_EQ(calls.size(), 1);
  EXPECT_EQ(calls[0].largest, 4);
  EXPECT_FALSE(trend_of(calls).has_value());
}

}  // namespace
}  // namespace tg
