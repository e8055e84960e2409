// The search for the smallest call that still fails.
#pragma once

#include <functional>

#include "diagnose/trial/experiment.h"

namespace tg::diagnose {

// Runs them all, and returns whether there is time for more.
using TryAll = std::function<bool(const std::vector<Experiment*>&)>;

// Replaces `failing` with a smaller one for as long as any fails. Returns false if time ran out.
bool shrink(Experiment& failing, const TryAll& try_all);

}  // namespace tg::diagnose
