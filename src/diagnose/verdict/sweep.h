// `doctor`: whether a library can be trusted, with no failing program to start from.
#pragma once

#include <functional>

#include "diagnose/trial/lab.h"
#include "diagnose/verdict/verdict.h"

namespace tg::diagnose {

using Progress = std::function<void(const std::string&)>;

// Sweeps threads, sizes and types for about `seconds`, and then traces a fault if it found one.
Conclusion examine(Lab& lab, const Subject& subject, double seconds, const Progress& progress);

}  // namespace tg::diagnose
