// Formats a report's profile as text. The HTML report uses the same cells and notes.
#pragma once

#include <array>
#include <set>

#include "record/report.h"

namespace tg::diagnose {

using ProfileCells = std::array<std::string, 9>;

// These return the table's heading and one of its rows. Only the last cell can be long.
ProfileCells profile_heading();
ProfileCells profile_cells(const ProfileRow& row);

// Returns, for example, "12.5 ms".
std::string duration_text(double ns);
// Returns an empty string if the row has no advice. `given` collects the remedies, of which none
// is spelt out twice.
std::string advice_text(const ProfileRow& row, std::set<std::string>& given);
// Returns lines that say which calls the profile covers, and which roofs it uses.
std::vector<std::string> profile_notes(const Report& report);

std::string profile_text(const Report& report);

// Returns the commands that rerun the program under nsys and under ncu, to profile one call. For
// a run on the CPU it returns one for perf, which profiles the whole program.
std::string profiler_commands(const Report& report, uint64_t call);

}  // namespace tg::diagnose
