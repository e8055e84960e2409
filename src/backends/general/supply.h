// Supplies what a GPU library lacks: a bias, an activation, and a C apart from D. The library then
// computes only D = alpha A B + beta D, between two passes of the general kernel.
#pragma once

#include "backends/backend.h"

namespace tg::general {

// `prepare` is the library's own. It is tried on the whole problem first, if `whole_first`.
Prepared prepare_with_epilogue(Prepared (*prepare)(const Problem&, const Limits&),
                               const Problem& problem, const Limits& limits, bool whole_first);

}  // namespace tg::general
