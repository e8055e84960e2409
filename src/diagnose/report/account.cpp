#include "diagnose/report/account.h"

#include <algorithm>

#include "diagnose/report/profile_text.h"
#include "diagnose/report/source_lines.h"
#include "platform/file.h"
#include "platform/log.h"
#include "record/finding_text.h"
#include "record/history.h"
#include "record/incident_tracker.h"
#include "record/run_folder.h"
#include "record/suppressions.h"

namespace tg::diagnose {
namespace {

constexpr size_t kMostWhole = 3;
constexpr size_t kMostBrief = 10;
constexpr size_t kShortList = 3;

const ProcessId* process_to_name(const Report& report, const ReportedFinding& found) {
  return report.processes.size() > 1 ? &found.process : nullptr;
}

template <typename Entries>
std::string counts_text(const Entries& entries, size_t most) {
  std::string lines;
  for (const auto& [problem, kernel, count] :
       std::span(entries).first(std::min(most, entries.size())))
    lines += "\n" + printable(text("{:>8}  {} in {}", count, problem, kernel));
  if (entries.size() > most) lines += text("\n          and {} more", entries.size() - most);
  return lines;
}

std::string window_text(const Finding& finding, size_t most) {
  if (finding.window.empty()) return "";
  return text("\nthe calls in ({}..{}]:{}", finding.sampled_after.value_or(0), finding.call,
              counts_text(finding.window, most));
}

std::string recurring_text(const Report& report, size_t most) {
  if (report.recurring.empty()) return "";
  return text("\n\nof {} here with a sampled finding, so many had this in its window:{}",
              counted(report.sampled_runs, "run"), counts_text(report.recurring, most));
}

std::string all_findings_text(const Report& report, const Style& style) {
  std::string lines;
  for (const ReportedFinding& found : report.findings) {
    const Finding& finding = found.finding;
    lines += text("\n\n{}{}", description_text(finding, process_to_name(report, found), style),
                  window_text(finding, SIZE_MAX));
    if (found.repeats > 0) lines += text("\n{} more like it were only counted", found.repeats);
    if (!finding.history.empty()) lines += "\nhistory: " + printable(finding.history);
    if (!finding.capture.empty()) lines += "\ncapture: " + printable(finding.capture);
  }
  if (report.unlisted_faults() > 0)
    lines += text("\n\nin all, {} more were counted but not listed", report.unlisted_faults());
  return lines;
}

std::vector<std::string> advice_on_lines(const Finding& finding) {
  const bool is_compiled = finding.framework.empty() || finding.framework == "fortran";
  if (!is_compiled || !finding.stack.empty() || finding.backtrace.empty()) return {};
  return {"For the file and the line, build the program with -g and have addr2line installed."};
}

// Returns the command that traces the NaN in a product's input further back, or nothing.
std::string command_to_trace(const Report& report, const Finding& finding) {
  const Origin origin = finding.fault.origin;
  const bool on_gpu = !finding.device.empty();
  const bool can_trace =
      finding.framework == "pytorch" || (finding.framework == "numpy" && !on_gpu);
  if (!can_trace || origin == Origin::none || origin == Origin::overflow ||
      report.command.empty() || report.total(Counter::with_ops) > 0)
    return "";
  return text("truegemm run --ops -- {}", shell_line(report.command));
}

std::string others_text(size_t incidents, size_t shown) {
  return incidents > shown ? "\nand " + counted(incidents - shown, "other incident") : "";
}

}  // namespace

std::vector<CallMagnitude> magnitudes_before(const Finding& finding) {
  if (finding.history.empty()) return {};
  const Result<std::string> csv = read_file(finding.history, 16 * kMiB);
  return csv.ok() ? magnitudes_in_history(*csv) : std::vector<CallMagnitude>();
}

Result<Report> read_resolved_run(const std::filesystem::path& folder,
                                 const std::string& suppressions_path) {
  const Result<Suppressions> given = Suppressions::read(suppressions_path);
  TG_TRY(given);
  Result<Report> report = read_run(folder);
  TG_TRY(report);
  resolve_source_lines(*report);
  given->apply(*report);
  if (std::error_code ignored; std::filesystem::exists(folder / kSuppressionsName, ignored)) {
    const Result<Suppressions> own = Suppressions::read(folder / kSuppressionsName);
    if (own.ok()) own->apply(*report);
    if (!own.ok()) report->warnings.push_back(own.status().message());
  }
  // A run of an earlier release has only the history, and not what follows from it.
  for (const Incident& incident : incidents_of(*report)) {
    Finding& first = report->findings[incident.first - report->findings.data()].finding;
    if (is_non_finite(first.fault.kind) && !first.trend)
      first.trend = trend_of(magnitudes_before(first));
  }
  return report;
}

std::string IncidentWriter::whole(const Incident& incident) {
  const Finding& finding = incident.first->finding;
  std::string lines = description_text(finding, process_to_name(report_, *incident.first), style_) +
                      window_text(finding, kShortList);
  if (const std::string extent = extent_text(incident); !extent.empty()) lines += "\n" + extent;
  for (const auto& advice : {advice_for(finding), advice_on_lines(finding)}) {
    for (const std::string& line : advice) lines += given_.insert(line).second ? "\n" + line : "";
  }
  return lines + files_text(finding, style_) + next_run_text(incident);
}

std::string IncidentWriter::next_run_text(const Incident& incident) {
  const std::string command = command_to_trace(report_, incident.first->finding);
  return !command.empty() && given_.insert(command).second ? next_step_text(command, style_) : "";
}

std::string IncidentWriter::brief(const Incident& incident) const {
  return headline_text(incident.first->finding, process_to_name(report_, *incident.first), style_) +
         (incident.calls > 1 ? text(" ({} in all)", counted(incident.calls, "call")) : "");
}

std::string report_text(const Report& report, bool all, const Style& style) {
  std::string lines = text("{}: {}\n{}", style.strong("run " + printable(report.run)),
                           shell_line(report.command), summary_text(report, style));
  const std::vector<Incident> incidents = incidents_of(report);
  IncidentWriter writer(report, style);
  const size_t shown = all ? incidents.size() : std::min(incidents.size(), kMostWhole + kMostBrief);
  for (size_t i = 0; i < shown; ++i) {
    if (all || i <= kMostWhole) lines += "\n";
    lines +=
        "\n" + (all || i < kMostWhole ? writer.whole(incidents[i]) : writer.brief(incidents[i]));
  }
  lines +=
      others_text(incidents.size(), shown) + recurring_text(report, all ? SIZE_MAX : kShortList);
  if (!all && !incidents.empty())
    return lines + "\n\n--all adds every finding, and the profile. --html FILE draws them.";
  if (!incidents.empty())
    lines += "\n\n" + style.strong("every finding:") + all_findings_text(report, style);
  return report.profile.empty() ? lines : lines + "\n\n" + profile_text(report);
}

std::string closing_text(const Report& report, const std::string& folder, const std::string& out,
                         const Style& style) {
  std::string lines = summary_text(report, style);
  const std::vector<Incident> incidents = incidents_of(report);
  IncidentWriter writer(report, style);
  const size_t shown = std::min(incidents.size(), kMostWhole);
  for (const Incident& incident : std::span(incidents).first(shown)) {
    const Finding& first = incident.first->finding;
    if (!was_said_in(folder, incident_key(first))) {
      lines += "\n" + writer.whole(incident);
    } else if (!first.addresses.empty() && !first.stack.empty()) {
      // The process could print only addresses.
      lines += "\n" + writer.brief(incident) + stack_text(first, style);
    } else if (incident.calls > 1) {
      lines += "\n" + writer.brief(incident);
    }
  }
  lines += others_text(incidents.size(), shown);
  if (report.faults() == 0) return lines;
  // A folder's name must not be taken for an option.
  lines += next_step_text(
      text("truegemm report {}{}", out.starts_with('-') ? "./" : "", shell_word(out)), style);
  return incidents.empty() ? lines : lines + writer.next_run_text(incidents[0]);
}

}  // namespace tg::diagnose
