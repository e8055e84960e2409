// A tiled kernel without tensor cores that runs any problem on any GPU. It takes what the tuned
// backends cannot, and repairs what they get wrong.
#pragma once

#include "backends/backend.h"

namespace tg::general {

Prepared prepare(const Problem& problem, const Limits& limits);

}  // namespace tg::general
