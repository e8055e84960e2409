// Recomputes suspect rows in higher precision. Only an element beyond the worst-case rounding
// error is wrong, so that no correct library is ever accused.
#pragma once

#include <optional>
#include <span>

#include "core/finding.h"

namespace tg {

struct Confirmation {
  std::optional<Fault> fault;
  bool complete = true;  // False if some suspects were left unexamined.
};

// For host memory. `gemm` holds C as it was before the call.
Confirmation confirm(const Gemm& gemm, int64_t batch, std::span<const int64_t> suspects);

}  // namespace tg
