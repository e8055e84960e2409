// The plans of `hopper` for a 16-bit product with up to 8 columns. gemm.cu has the kernel.
#pragma once

#include "backends/backend.h"
#include "backends/hopper/narrow/params.h"
#include "backends/hopper/strategy.h"

namespace tg::hopper::narrow {

// Its solutions follow those of the tiled kernels.
inline constexpr int kFirstSolution = hopper::kSolutions;
inline constexpr int kEndOfSolutions = kFirstSolution + kVariants.size();

// Returns the time of the best variant, or infinity if none can run the problem.
double predicted_ns(const Problem& problem, const Limits& limits);

// `tiled` is the plan of the tiled kernels for the same problem. It runs a launch whose operands
// are not aligned as the problem said.
Prepared prepare(const Problem& problem, const Limits& limits, std::shared_ptr<const Plan> tiled);

}  // namespace tg::hopper::narrow
