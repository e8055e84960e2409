// What would make a profiled problem faster, and by how much.
#pragma once

#include "record/report.h"

namespace tg::diagnose {

// For a row with a roof. `tf32` is its device's in that mode, where the row could use it.
std::optional<Advice> advise(const ProfileRow& row, const std::optional<Roof>& tf32);

// Gives the rows of the report's profile their roofs and their advice, and warns where it cannot.
void assess_profile(Report& report);

}  // namespace tg::diagnose
