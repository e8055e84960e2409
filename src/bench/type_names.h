// The names that other tools give to the element types.
#pragma once

#include "core/status.h"
#include "core/type.h"

namespace tg::bench {

// Takes our own names, and those of NumPy, PyTorch, TunableOp, cuBLASLt, hipBLASLt and rocBLAS, in
// any letter case. `field` is what a failure calls the word.
Result<Type> type_named(std::string_view field, std::string_view word);

}  // namespace tg::bench
