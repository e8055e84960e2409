// Folds the findings of all a run's processes into incidents.
//
// Each process has already folded its own; see incident_tracker.h. Incidents of different processes
// are the same if they began alike. In a job, a NaN that a rank received in an input also belongs
// to the incident of the rank on which it began.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "record/report.h"

namespace tg {

// It points into the Report.
struct Incident {
  const ReportedFinding* first = nullptr;        // The finding with which it began.
  std::vector<const ReportedFinding*> findings;  // All that are listed, earliest first.
  uint64_t calls = 0;                            // It includes those that were only counted.
  std::set<size_t> processes;
  std::set<int> ranks;
};

// Returns them earliest first.
std::vector<Incident> incidents_of(const Report& report);

// Returns a sentence on the incident's other calls, or nothing if it has only one.
std::string extent_text(const Incident& incident);

}  // namespace tg
