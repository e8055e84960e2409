// The page's roofline plot, as inline SVG.
#pragma once

#include "record/report.h"

namespace tg::diagnose {

// So that it stays text in HTML and SVG, in an attribute too.
std::string escaped(std::string_view words);

// Empty if no row has both a time and a roof.
std::string roofline_plot(const std::vector<ProfileRow>& profile);

}  // namespace tg::diagnose
