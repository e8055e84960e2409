// Turns a checked call's record and verdict into a Finding.
#pragma once

#include "check/sampling_policy.h"
#include "record/history.h"
#include "runtime/call.h"

namespace tg {

// The verdict must have a fault. The functions below add the parts that take longer to find.
Finding finding_of(const CallRecord& record, const Verdict& verdict);

// Adds the last clean call, and the calls that sampling left out just before this one.
void add_earlier_calls(const History& history, const SamplingPolicy& policy, Finding& finding);

}  // namespace tg
