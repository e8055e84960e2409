// A report's profile, for people.
#pragma once

#include <array>

#include "record/report.h"

namespace tg::diagnose {

using ProfileCells = std::array<std::string, 9>;

// A table's heading, and one of its rows. The last cell is the only long one.
ProfileCells profile_heading();
ProfileCells profile_cells(const ProfileRow& row);

// "12.5 ms"
std::string duration_text(double ns);
// Empty if it has none.
std::string advice_text(const ProfileRow& row);
// What it covers, and against which roofs.
std::vector<std::string> profile_notes(const Report& report);

std::string profile_text(const Report& report);

// The commands that run the program again under nsys and under ncu, for one call.
std::string profiler_commands(const Report& report, uint64_t call);

}  // namespace tg::diagnose
