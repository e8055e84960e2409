// Knows whether --ops follows the operators that a call belongs to.
//
// If it does, a NaN or an Inf in the call is no finding. It may be harmless, and otherwise --ops
// reports the operator that made it. This state outlasts the Runtime, as PyTorch's hooks do in the
// child of a fork.
#pragma once

#include "runtime/call.h"

namespace tg {

void set_operators_active(bool active);
void set_thread_followed(bool followed);

// The call must be one of PyTorch's. One on the host must be this thread's.
bool is_followed(const CallRecord& record, const Finding& finding);

}  // namespace tg
