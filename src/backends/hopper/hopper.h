// Our kernels for H100 and H200. docs/hopper.md describes them.
#pragma once

#include "backends/backend.h"
#include "backends/hopper/strategy.h"

namespace tg::hopper {

Prepared prepare(const Problem& problem, const Limits& limits);

}  // namespace tg::hopper
