// From one failing call to its cause, by changing one condition at a time.
#pragma once

#include "diagnose/trial/lab.h"
#include "diagnose/verdict/verdict.h"

namespace tg::diagnose {

// Replays `first`, which may have failed already, in the conclusion's subject, and fills in the
// rest of the conclusion. Past `seconds` each remaining experiment gets a single process.
void investigate(Lab& lab, const Experiment& first, double seconds, Conclusion& conclusion);

}  // namespace tg::diagnose
