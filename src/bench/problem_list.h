// Reads the problems out of a shapes file, or out of another tool's log. docs/formats.md lists
// them.
#pragma once

#include "bench/case.h"

namespace tg::bench {

// A problem that comes again is kept once, except in a shapes file.
Result<std::vector<Case>> parse_problem_list(std::string_view contents,
                                             const std::string& file_name);

}  // namespace tg::bench
