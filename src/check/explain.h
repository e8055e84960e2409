// Says where a bad value in D came from. Host and GPU checks end in the same decisions.
#pragma once

#include "core/evidence.h"
#include "core/finding.h"

namespace tg {

// A non-finite value that neither an input nor an overflow explains is a wrong result.
Fault explain(const ErrorModel& model, const Evidence& evidence);

// For a call whose inputs changed while it ran: whether it did that itself, or something else did.
Coverage blame_change(const Gemm& gemm);

}  // namespace tg
