// The changes that may make a library's failing call right: fewer threads, another kernel or
// algorithm, another precision, and repair.
#pragma once

#include "diagnose/verdict/experimenter.h"

namespace tg::diagnose {

// Tries each on `failing`, and offers those that hold. `alone` is that call with one thread and one
// caller. The conclusion has its cause already; a clash of OpenMP runtimes is added to its summary.
void try_workarounds(Experimenter& experimenter, const Step& failing, const Experiment& alone,
                     Conclusion& conclusion);

}  // namespace tg::diagnose
