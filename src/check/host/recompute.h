// Computing a product again in a backend other than the one under test.
#pragma once

#include <optional>
#include <vector>

#include "backends/backend.h"

namespace tg {

// Our CPU kernels, unless they are `suspect` or cannot run the problem.
Prepared independent_plan(const Plan& suspect, const Problem& problem);

// The screen where a checksum cannot serve, as behind an activation or a mask. Returns those of
// `rows` that differ from a second product, the most suspect first; or nothing if D is complex or a
// triangle, or no backend can make one.
std::optional<std::vector<int64_t>> compare_rows(const Gemm& member, const Range& rows,
                                                 const Plan& suspect);

}  // namespace tg
