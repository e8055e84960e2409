// A report as one HTML file, with no script and nothing to fetch.
#pragma once

#include "record/report.h"

namespace tg::diagnose {

std::string report_page(const Report& report);

}  // namespace tg::diagnose
