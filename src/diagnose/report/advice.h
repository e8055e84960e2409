// Advises what would make each profiled problem faster, and estimates the gain from the roofline.
#pragma once

#include "record/report.h"

namespace tg::diagnose {

// Sets `roof` and `advice` in each row of the report's profile. If a roof cannot be found,
// report.no_roof says why.
void assess_profile(Report& report, const std::string& folder);

}  // namespace tg::diagnose
