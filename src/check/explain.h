// Says where a NaN or an Inf in D came from. Host and GPU scans end in this one decision.
#pragma once

#include "core/finding.h"
#include "core/scan_layout.h"

namespace tg {

// A non-finite value that neither an input nor an overflow explains is a wrong result.
Fault explain(const Problem& problem, const Evidence& evidence);

}  // namespace tg
