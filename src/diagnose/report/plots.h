// Draws the plots of the HTML report, as inline SVG.
#pragma once

#include "record/report.h"
#include "record/trend.h"

namespace tg::diagnose {

// Returns an empty string if no row has both a time and a roof.
std::string roofline_plot(const std::vector<ProfileRow>& profile);

// Plots the calls before a NaN or an Inf. Returns an empty string if there are too few.
std::string history_plot(std::span<const CallMagnitude> calls, const Finding& finding);

}  // namespace tg::diagnose
