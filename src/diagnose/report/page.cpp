#include "diagnose/report/page.h"

#include <algorithm>
#include <span>

#include "diagnose/report/account.h"
#include "diagnose/report/error_map.h"
#include "diagnose/report/markup.h"
#include "diagnose/report/plots.h"
#include "diagnose/report/profile_text.h"

namespace tg::diagnose {
namespace {

constexpr size_t kMostIncidents = 20;
constexpr size_t kMostRanks = 256;
constexpr size_t kMostProfileRows = 500;

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { --ink: #1c2330; --soft: #5d6879; --page: #f4f6f9; --card: #fff; --line: #dce1e9;
        --bad: #c62f3e; --good: #1d7f4f; --warn: #a86400; --accent: #2b62c9; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6eaf1; --soft: #9aa5b6; --page: #12161d; --card: #1b212b; --line: #313a48;
          --bad: #ff6f7d; --good: #52c78c; --warn: #f0b04d; --accent: #7aa7ff; } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--page);
       max-width: 1120px; margin: 0 auto; padding: 20px 24px; }
h1 { font-size: 24px; margin: 0; } h2 { font-size: 18px; margin: 22px 0 8px; }
h3 { font-size: 15px; margin: 0 0 6px; }
h1 small, p, figcaption, th { color: var(--soft); font-weight: normal; } p { margin: 4px 0; }
pre, code { font: 13px/1.5 ui-monospace, monospace; white-space: pre-wrap; overflow-wrap: anywhere; margin: 0; }
.row { display: flex; flex-wrap: wrap; gap: 12px; margin: 12px 0; } .row > * { flex: 1; }
.card { background: var(--card); border: 1px solid var(--line); border-radius: 8px; padding: 12px 16px;
        overflow-x: auto; }
.incident .row > div { min-width: 280px; } figure { margin: 0; flex: none !important; font-size: 13px; }
.big { display: block; font-size: 26px; font-weight: 600; }
.bad { color: var(--bad); } .good { color: var(--good); } .advice { color: var(--warn); font-size: 13px; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; font-size: 14px; }
td, th { padding: 4px 8px; text-align: right; vertical-align: top; white-space: nowrap; }
td { border-top: 1px solid var(--line); }
tr > :last-child { text-align: left; white-space: normal; width: 45%; }
svg { display: block; max-width: 100%; } svg text { fill: var(--soft); font-size: 12px; }
.grid { stroke: var(--line); } .roof { stroke: var(--ink); stroke-width: 2; fill: none; }
.point { fill: var(--accent); fill-opacity: .7; } .advised { fill: var(--warn); }
.matrix { fill: var(--page); stroke: var(--line); } .kept { fill: var(--line); } .wrong { fill: var(--bad); }
.somewhere { fill: var(--bad); fill-opacity: .3; } .incident { margin: 12px 0; } .incident .row { margin: 0; }
.history { margin-top: 12px; } .magnitudes { stroke: var(--accent); stroke-width: 1.5; fill: none; }
.growth { fill: var(--warn); fill-opacity: .12; } .fault { stroke: var(--bad); stroke-width: 2; }
</style>)";

std::string summary_card(const std::string& figure, const char* what, const char* tone = "") {
  return text(R"(<div class="card"><span class="big {}">{}</span>{}</div>)", tone, figure, what);
}

std::string summary_cards(const Report& report) {
  const auto faults = [](uint64_t count, const char* what) {
    return summary_card(text("{}", count), what, count > 0 ? "bad" : "good");
  };
  return text(
      R"(<div class="row">{}{}{}{}{}</div>)",
      summary_card(text("{}", report.total(Counter::calls)), "multiplies"),
      summary_card(text("{}", report.checked()), "checked"),
      faults(report.total(name(Kind::wrong_result)), "wrong"),
      faults(report.total(name(Kind::nan)) + report.total(name(Kind::inf)), "with NaN or Inf"),
      summary_card(text("{}", report.total(Counter::repaired)), "repaired"));
}

std::string incidents(const Report& report) {
  const std::vector<Incident> all = incidents_of(report);
  if (all.empty()) return "";
  std::string html = "<h2>Incidents</h2>";
  IncidentWriter writer(report);
  const size_t shown = std::min(all.size(), kMostIncidents);
  for (const Incident& incident : std::span(all).first(shown)) {
    const Finding& finding = incident.first->finding;
    const std::string lines = writer.whole(incident);
    const size_t first = lines.find('\n');
    html += text(
        R"(<div class="card incident finding"><div class="row"><div><h3 class="bad">{}</h3><pre>{}</pre></div>{}</div>{}</div>)",
        escaped(lines.substr(0, first)), escaped(lines.substr(first + 1)), error_map(finding),
        is_non_finite(finding.fault.kind) ? history_plot(magnitudes_before(finding), finding) : "");
  }
  if (all.size() > shown) html += text("<p>and {} more</p>", all.size() - shown);
  return html;
}

// The cells must be escaped already.
template <typename Cells>
std::string table_row(const char* tag, const Cells& cells) {
  std::string html = "<tr>";
  for (const auto& cell : cells) html += text("<{0}>{1}</{0}>", tag, cell);
  return html + "</tr>\n";
}

std::string profile(const Report& report) {
  if (report.profile.empty()) return "";
  std::string html = R"(<h2>Profile</h2><div class="card" id="profile">)";
  for (const std::string& note : profile_notes(report)) html += text("<p>{}</p>", escaped(note));
  html += roofline_plot(report.profile) + "<table>" + table_row("th", profile_heading());
  std::set<std::string> given;
  for (size_t i = 0; i < std::min(report.profile.size(), kMostProfileRows); ++i) {
    ProfileCells cells = profile_cells(report.profile[i]);
    cells.back() = text(R"({}<div class="advice">{}</div>)", escaped(cells.back()),
                        escaped(advice_text(report.profile[i], given)));
    html += table_row("td", cells);
  }
  return html + "</table></div>";
}

std::string ranks(const Report& report) {
  struct Row {
    const ProcessId* process;
    const Finding* first = nullptr;
    uint64_t findings = 0;
  };
  std::vector<Row> rows;
  rows.reserve(report.processes.size());
  for (const ProcessId& process : report.processes) rows.push_back({&process});
  for (const ReportedFinding& found : report.findings) {
    Row& row = rows[found.process_index];
    if (row.first == nullptr) row.first = &found.finding;
    row.findings += 1 + found.repeats + found.others_of_its_kind;
  }
  // Of a long list, those with findings are kept.
  std::ranges::stable_sort(
      rows, {}, [](const Row& row) { return std::pair(row.first == nullptr, row.process->rank); });
  const size_t shown = std::min(rows.size(), kMostRanks);
  std::string html = R"(<h2>Ranks</h2><div class="card" id="ranks"><table>)" +
                     table_row("th", std::array{"rank", "host", "pid", "findings", "first"});
  for (const auto& [process, first, findings] : std::span(rows).first(shown)) {
    html += table_row(
        "td", std::array{text("{}", process->rank), escaped(process->host),
                         text("{}", process->pid), text("{}", findings),
                         first == nullptr ? R"(<span class="good">none</span>)"
                                          : text(R"(<span class="bad">{} in call {}</span>)",
                                                 name(first->fault.kind), first->call)});
  }
  html += "</table>";
  if (rows.size() > shown) html += text("<p>and {} more</p>", rows.size() - shown);
  return html + "</div>";
}

}  // namespace

std::string report_page(const Report& report) {
  std::string summary = summary_text(report);
  for (const std::string& warning : report.warnings) summary += "\n" + warning;
  return text(
      "{0}<title>truegemm: {1}</title></head>\n"
      "<body><h1>truegemm <small>{1}</small></h1><p><code>{2}</code></p>\n"
      "{3}<div class=\"card\"><pre>{4}</pre></div>\n{5}\n{6}\n{7}\n</body></html>\n",
      kHead, escaped(report.run), escaped(shell_line(report.command)), summary_cards(report),
      escaped(summary), incidents(report), profile(report), ranks(report));
}

}  // namespace tg::diagnose
