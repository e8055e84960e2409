// Where in D a finding's bad elements lie, as a figure for the page.
#pragma once

#include "core/finding.h"

namespace tg::diagnose {

// From its capture, or else the box that the check found.
std::string error_map(const Finding& finding);

}  // namespace tg::diagnose
