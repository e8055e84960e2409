// Times backends against each other on one problem: interleaved, and only after each is checked.
#pragma once

#include "measure/cotenant.h"
#include "measure/workload.h"
#include "select/adapt/adapter.h"
#include "select/tuning.h"

namespace tg::bench {

using measure::Buffer;
using measure::Machine;
using measure::Workload;

// BACKEND[:SOLUTION][+MODIFIER]...
struct Entrant {
  std::string label;
  const Backend* backend = nullptr;  // Null for `auto`: whatever the C API would choose.
  int solution = -1;
  bool scan = false;      // With the NaN scan.
  bool verify = false;    // With the checksums too.
  bool uniform = false;   // In uniform summation order.
  bool dynamic = false;   // With tiles taken from a queue.
  bool scratch = false;   // With as much workspace as --fast has.
  bool adaptive = false;  // Adapting to the free SMs.
};

// A solution of `all` gives an entrant for each.
Result<std::vector<Entrant>> parse_entrant(const std::string& label);

struct Rules {
  Limits limits;   // Before an entrant's modifiers.
  Tuning& tuning;  // For `auto`.
  size_t scratch_bytes = 0;
  bool adds_c = false;
  int rounds = 7;
  double round_ms = 10;  // For each entrant.
  measure::Cotenant* cotenant = nullptr;
  adapt::Adapter* adapter = nullptr;  // For the entrants that adapt.
};

struct Score {
  std::string skipped;  // Why it cannot run the problem, if so.
  std::string wrong;    // What is wrong with its result, if anything.
  double ns = 0;        // The median of the rounds; 0 if skipped or wrong.
  double predicted_ns = 0;
  Identity identity;
};

Result<std::vector<Score>> run_contest(Machine& machine, const Problem& problem,
                                       const std::vector<Entrant>& entrants, const Rules& rules);

}  // namespace tg::bench
