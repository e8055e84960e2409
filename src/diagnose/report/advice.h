// What would make a profiled problem faster, and by how much.
#pragma once

#include "record/report.h"

namespace tg::diagnose {

// Gives the rows of the report's profile their roofs and their advice, or says why they have none.
void assess_profile(Report& report);

}  // namespace tg::diagnose
