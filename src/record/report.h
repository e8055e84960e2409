// What is known of one run, all its processes merged.
#pragma once

#include <string>
#include <vector>

#include "record/counts.h"

namespace tg {

struct ProcessId {
  int rank = 0;
  int64_t pid = 0;
  std::string host;
};

struct ReportedFinding {
  Finding finding;
  ProcessId process;
};

// A problem that was in the sampled window of several runs.
struct Recurrence {
  std::string problem;
  std::string kernel;
  uint64_t runs = 0;
};

struct Report {
  std::string run;  // Its folder's name.
  std::vector<std::string> command;
  std::vector<ProcessId> processes;
  Totals totals;
  std::vector<ReportedFinding> findings;  // Earliest first.
  std::vector<std::string> warnings;      // About files that could be read only in part.
  std::vector<Recurrence> recurring;
  uint64_t sampled_runs = 0;  // Those that were compared.

  uint64_t total(std::string_view name) const;
  uint64_t total(Tally tally) const { return total(kTallyNames[static_cast<size_t>(tally)]); }
  uint64_t checked() const;
  // Calls whose process ended, or is still running, with their verdict not yet in.
  uint64_t awaiting_verdict() const;
  uint64_t faults() const;
  uint64_t unlisted_faults() const;
};

// For people. None ends in a newline.
std::string finding_text(const Finding& finding, const ProcessId* process);
std::string window_text(const Finding& finding);
std::string recurring_text(const Report& report);
std::string summary_text(const Report& report);

}  // namespace tg
