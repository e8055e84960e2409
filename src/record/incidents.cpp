#include "record/incidents.h"

#include <algorithm>
#include <map>

#include "record/finding_text.h"
#include "record/incident_tracker.h"
#include "record/job.h"

namespace tg {
namespace {

// One process's part of an incident. In a run of a release that did not fold findings, all the
// NaNs of a process have the incident 0.
using Part = std::pair<size_t, uint64_t>;

Part part_of(const ReportedFinding& found) {
  const Finding& finding = found.finding;
  const bool stands_alone = finding.incident == 0 && !is_non_finite(finding.fault.kind);
  return {found.process_index, stands_alone ? finding.call : finding.incident};
}

std::string places_text(const Incident& incident) {
  constexpr size_t kMostShown = 3;
  const Finding& first = incident.first->finding;
  std::set<std::string> seen = {location_text(first), ""};
  std::vector<std::string> places;
  for (const ReportedFinding* found : incident.findings) {
    const Finding& finding = found->finding;
    if (!seen.insert(location_text(finding)).second) continue;
    places.push_back(finding.file == first.file ? text("line {}", finding.line)
                                                : location_text(finding));
  }
  std::string words;
  for (size_t i = 0; i < std::min(places.size(), kMostShown); ++i)
    words += (i == 0 ? ", also at " : ", ") + places[i];
  if (places.size() <= kMostShown) return words;
  return words + " and " + counted(places.size() - kMostShown, "other place");
}

}  // namespace

std::vector<Incident> incidents_of(const Report& report) {
  std::map<Part, std::string> key_of_part;
  for (const ReportedFinding& found : report.findings) {
    if (!key_of_part.contains(part_of(found)))
      key_of_part[part_of(found)] = incident_key(found.finding);
  }
  const std::optional<NanSource> source = nan_source(report);
  if (source && source->first->finding.leaves_non_finite()) {
    const std::string key = key_of_part[part_of(*source->first)];
    std::set<size_t> processes;
    for (const ReportedFinding& found : report.findings) {
      if (found.finding.leaves_non_finite() && processes.insert(found.process_index).second &&
          !made_the_value(found.finding))
        key_of_part[part_of(found)] = key;
    }
  }

  std::vector<Incident> incidents;
  std::map<std::string, size_t> index_of_key;
  for (const ReportedFinding& found : report.findings) {
    const auto [entry, is_new] =
        index_of_key.try_emplace(key_of_part[part_of(found)], incidents.size());
    if (is_new) incidents.push_back({&found});
    Incident& incident = incidents[entry->second];
    if (source && source->first == &found) incident.first = &found;
    incident.findings.push_back(&found);
    incident.calls += 1 + found.repeats + found.others_of_its_kind;
    incident.processes.insert(found.process_index);
    incident.ranks.insert(found.process.rank);
  }
  return incidents;
}

std::string extent_text(const Incident& incident) {
  if (incident.calls <= 1) return "";
  std::string where;
  if (incident.ranks.size() > 1) {
    where = ", on " + ranks_text({incident.ranks.begin(), incident.ranks.end()});
  } else if (incident.processes.size() > 1) {
    where = text(", in {} processes", incident.processes.size());
  }
  return text("It {}: {} in all{}{}.",
              incident.first->finding.leaves_non_finite() ? "spread or recurred" : "recurred",
              counted(incident.calls, "call"), where, places_text(incident));
}

}  // namespace tg
