// Lists the candidates that may replace a caller's plan when the number of free SMs differs from
// the one that the plan was made for.
#pragma once

#include "select/choose.h"

namespace tg::adapt {

// The plan that the call would run without the adaptive mode.
struct Original {
  const Problem& problem;
  const std::shared_ptr<const Plan>& plan;
  // Those that the plan was made under, with the workspace that this launch has.
  const Limits& limits;
  std::string_view only_backend;  // The backend that must run the call, or empty if any may.
  // Whether the caller or a tuning file fixed the solution. `limits.solution` then holds it.
  bool pinned = false;
  // If set, it is timed against `plan`, which is the library's, even on the whole GPU.
  std::shared_ptr<const Plan> challenger;
  bool challenger_is_favoured = false;  // Whether it runs until the times are in.
  bool adds_c = false;                  // Calls that add C are timed separately.
};

// Returns the candidates, the most promising first. Null stands for the original plan. The others
// are all our own kernels: loading another of cuBLASLt's kernels waits for every cotenant to end,
// and a cotenant may be waiting for this process.
std::vector<std::shared_ptr<const Plan>> alternatives(const Original& original, const SmHint& hint);

}  // namespace tg::adapt
