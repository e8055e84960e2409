// Judges every element of a finished product, for a caller who wants certainty more than speed.
#pragma once

#include <optional>

#include "core/finding.h"

namespace tg {

// The operands are in host memory, and problem.memory says whose arithmetic to allow for. Returns
// the first wrong element with the count of all of them, or else a suspect precision.
std::optional<Fault> audit(const Gemm& gemm, int threads);

}  // namespace tg
