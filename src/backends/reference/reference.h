// The oracle: every element as a plain sum in higher precision. On the host that is long double
// for f64 and double for the rest; on the device it is f64.
#pragma once

#include <array>

#include "backends/backend.h"
#include "core/scan_layout.h"

namespace tg::reference {

Prepared prepare(const Problem& problem, const Limits& limits);

// Neighbours in one row share their loads of A, and their sums fit on the stack.
inline constexpr int kRun = 16;

struct Run {
  int length = 0;
  std::array<ExactElement, kRun> elements;
};

// Up to kRun elements of a row of D, from `first` on, for host memory. C is skipped if it is null.
Run exact_run(const Gemm& gemm, const Position& first);

// The non-finite values among those that feed one element, for host memory.
Taints taints_at(const Gemm& gemm, const Position& at);

}  // namespace tg::reference
