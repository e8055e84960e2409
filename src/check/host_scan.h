// The NaN and Inf scan of a matrix in host memory.
#pragma once

#include "core/scan_layout.h"

namespace tg {

// `operand` is C or D of `gemm`.
Census take_census(const Gemm& gemm, const Operand& operand, const void* data);

}  // namespace tg
