// Tells from the calls before a NaN or an Inf whether the program's values had been growing.
//
// The calls of one step differ in size by orders of magnitude, so it follows their running maximum.
// That is level while the program is stable, and climbs once it diverges. The growth is taken to
// begin at the end of the longest level stretch that lies far below the final maximum.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/finding.h"

namespace tg {

struct CallMagnitude {
  uint64_t call;
  double largest;  // Among the call's inputs and its output. It is finite and above 0.
};

// Appends the call, unless it is out of order or nothing is known of its magnitudes.
void add_call(std::vector<CallMagnitude>& calls, uint64_t call, const Magnitudes& largest);

// Returns nothing if there are too few calls to tell.
std::optional<Trend> trend_of(std::span<const CallMagnitude> calls);

std::string trend_text(const Trend& trend);

}  // namespace tg
