// A report for a library's maintainers, with a reproducer that needs nothing of ours.
#pragma once

#include "diagnose/verdict/verdict.h"

namespace tg::diagnose {

// Writes into `folder` and sets the conclusion's `report`, if it blames the library.
Status write_bug_report(const std::string& folder, Conclusion& conclusion);

}  // namespace tg::diagnose
