// The text of `truegemm report`, and the end of `truegemm run`: each incident told once.
#pragma once

#include <filesystem>
#include <set>

#include "record/incidents.h"
#include "record/trend.h"

namespace tg::diagnose {

// Reads a run with all that can be found out about its findings afterwards, and without those that
// the run's own suppressions, or those in `suppressions_path`, match.
Result<Report> read_resolved_run(const std::filesystem::path& folder,
                                 const std::string& suppressions_path = "");

// Returns the clean calls before the finding, if it has a history file.
std::vector<CallMagnitude> magnitudes_before(const Finding& finding);

// Writes incidents one after another, and gives no advice or command a second time.
class IncidentWriter {
 public:
  explicit IncidentWriter(const Report& report, const Style& style = {})
      : report_(report), style_(style) {}

  std::string whole(const Incident& incident);
  // One line.
  std::string brief(const Incident& incident) const;
  // If another run would tell more, returns a newline and its command. whole() ends with this.
  std::string next_run_text(const Incident& incident);

 private:
  const Report& report_;
  Style style_;
  std::set<std::string> given_;
};

// With `all`, it lists every finding, and has the profile even if there are findings.
std::string report_text(const Report& report, bool all, const Style& style);

// What `run` prints last. It repeats an incident in full only if no process has printed it. `out`
// is the folder of runs, as the user named it.
std::string closing_text(const Report& report, const std::string& folder, const std::string& out,
                         const Style& style);

}  // namespace tg::diagnose
