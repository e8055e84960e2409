// Decides whether the kernel's idle warps can sum a product's inputs, and divides that work.
// input_sums.cuh does it. D must be column-major.
#pragma once

#include "backends/hopper/params.h"

namespace tg::hopper {

// Returns the time that the idle warps of so many blocks take, or infinity if they cannot read the
// operands.
double input_sums_ns(const Problem& problem, bool knows_sums_of_a, int blocks);

// Fills in GemmParams::sums from GemmParams::job.
void divide_input_sums(GemmParams& params);

}  // namespace tg::hopper
