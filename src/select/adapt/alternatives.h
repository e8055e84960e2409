// What may run in place of a caller's plan when the free SMs are not those it was made for.
#pragma once

#include "select/choose.h"

namespace tg::adapt {

struct Original {
  const Problem& problem;
  const std::shared_ptr<const Plan>& plan;
  const Limits& limits;           // It was made under them, and they hold the launch's workspace.
  std::string_view only_backend;  // If the caller named one.
  bool pinned = false;            // By its index or a tuning file; `limits` then has its solution.
};

// The most promising first. Null stands for the original. The rest are our own kernels, since
// loading another of cuBLASLt's waits for any cotenant to end, and that may be waiting for us.
std::vector<std::shared_ptr<const Plan>> alternatives(const Original& original, const SmHint& hint);

}  // namespace tg::adapt
