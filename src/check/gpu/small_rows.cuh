// Finds out whether D has rows that are small enough to hide a fault.
//
// A column's checksum allows for the rounding of its largest elements, so an error in a far smaller
// row passes. Weighting each row by its size cures that, but takes further passes over all the
// operands. So each call only looks at a few elements of each row, and F64Checksum takes the
// weighted checksums if it finds a small one. Some programs have such rows in every call, so these
// checks are limited to a share of the GPU's time.
#pragma once

#include "check/gpu/state.h"
#include "core/clock.cuh"

namespace tg {

// The square of an element of D, and the squared norm of its column.
template <typename Real>
struct ElementInColumn {
  Real square = 0;
  Real column_squares = 0;
};

// measure(position) returns an ElementInColumn.
template <typename Real, typename Measure>
__device__ __forceinline__ bool is_small_row(const SmallRowSearch& search,
                                             const SmallRowSearch::Start& start, Measure measure) {
  const auto last = static_cast<uint32_t>(search.n - 1);
  bool any_nonzero = false;
  // Four columns are loaded at once, because this is on the path of every call. Only a row that is
  // small in all of them gets a second four.
#pragma unroll 1
  for (uint32_t round = 0; round < 2; ++round) {
    const uint32_t first = start.column + round * start.step / 2;
    ElementInColumn<Real> found[4];
#pragma unroll
    for (uint32_t i = 0; i < 4; ++i)
      found[i] = measure(Position{start.batch, start.row, min(first + i * start.step, last)});
    bool small = true;
#pragma unroll
    for (const auto& [square, column_squares] : found) {
      small = small && square <= search.share * column_squares;
      any_nonzero = any_nonzero || column_squares > 0;
    }
    if (!small) return false;
  }
  return any_nonzero;
}

// A check of small rows is paid for when this many times its duration has passed.
inline constexpr int64_t kSmallRowsTimeFactor = 250;

__device__ inline bool can_afford_small_rows(SharedDeviceState& shared) {
  constexpr long long kLongestDebtNs = 20'000'000 * kSmallRowsTimeFactor;
  // A program that pauses between bursts of work would otherwise pay for the checks with its
  // pauses, and have its bursts slowed by far more than the share.
  constexpr long long kLongestPauseNs = 200'000'000;
  constexpr long long kResolutionNs = 1'000'000;
  const long long now = now_ns();
  if (now - __ldcg(&shared.small_rows_seen_ns) > kResolutionNs) {
    const long long pause = now - atomicMax(&shared.small_rows_seen_ns, now);
    if (pause > kLongestPauseNs)
      shared.small_rows_paid_ns = __ldcg(&shared.small_rows_paid_ns) + pause - kLongestPauseNs;
  }
  return __ldcg(&shared.small_rows_paid_ns) - now < kLongestDebtNs;
}

__device__ inline void pay_for_small_rows(SharedDeviceState& shared, int64_t start_ns) {
  const long long now = now_ns();
  shared.small_rows_paid_ns =
      max(__ldcg(&shared.small_rows_paid_ns), now) + kSmallRowsTimeFactor * (now - start_ns);
}

}  // namespace tg
