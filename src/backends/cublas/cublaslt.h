// cuBLASLt as a backend. Solution i is its heuristic's i-th candidate.
#pragma once

#include "backends/backend.h"

namespace tg::cublas {

inline constexpr int kSolutions = 8;

Prepared prepare(const Problem& problem, const Limits& limits);

}  // namespace tg::cublas
