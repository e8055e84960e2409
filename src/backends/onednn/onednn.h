// oneDNN as a backend, for f32.
#pragma once

#include "backends/backend.h"

namespace tg::onednn {

// Its matmul primitive, in version 3, wherever alpha is 1 and beta 0; and dnnl_sgemm alone.
inline constexpr int kSolutions = 2;

Prepared prepare(const Problem& problem, const Limits& limits);

}  // namespace tg::onednn
