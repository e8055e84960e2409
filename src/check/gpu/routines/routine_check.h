// The check of a cuBLAS or cuSOLVER routine that is not a product. params.h explains its idea.
#pragma once

#include "check/check.h"

namespace tg {

// Returns null if there is no slot.
std::unique_ptr<Check> create_gpu_routine_check(const CheckRequest& request);

}  // namespace tg
