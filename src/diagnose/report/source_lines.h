// Turns the addresses in a compiled program's findings into files and lines, with addr2line.
#pragma once

#include "record/report.h"

namespace tg::diagnose {

// Fills in the `file`, `line`, `stack` and `framework` of each finding that has addresses. A
// finding keeps only its backtrace if its code has no debugging information, or has been built
// again since.
void resolve_source_lines(Report& report);

}  // namespace tg::diagnose
