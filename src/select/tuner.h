// Measures candidates against each other, on operands of its own.
#pragma once

#include "measure/machine.h"

namespace tg {

struct Candidate {
  std::string backend;
  int solution = -1;
  std::shared_ptr<const Plan> plan;  // Null leaves a call to the program's library.
  std::string why;
  bool pinned = false;  // As Choice::pinned.
};

// For each candidate. One too slow for this still gets its check and one timed call.
struct TuningBudget {
  double milliseconds = 30;
  int calls = 100;
};

struct Tuned {
  size_t winner = 0;
  double ns = 0;
  double default_ns = 0;                              // 0 if the default was wrong.
  std::vector<std::pair<size_t, std::string>> wrong;  // A candidate's index, and its fault.
};

// The first candidate is the default, and wins unless it is wrong or another beats it by more than
// the noise. Each is first checked on a poisoned output. Fails if none is right.
Result<Tuned> tune(measure::Machine& machine, const Problem& problem,
                   const std::vector<Candidate>& candidates, const TuningBudget& budget);

}  // namespace tg
