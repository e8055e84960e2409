// Writes a run as JUnit XML, which CI services show as test results.
#pragma once

#include "record/report.h"

namespace tg::diagnose {

// Each incident is a failed test. One further test fails if no call was checked.
std::string junit_xml(const Report& report);

}  // namespace tg::diagnose
