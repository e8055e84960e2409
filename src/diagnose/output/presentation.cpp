#include "diagnose/output/presentation.h"

namespace tg::diagnose {
namespace {

std::string section(std::string_view title, const std::vector<std::string>& lines) {
  std::string words = lines.empty() ? "" : text("\n{}\n", title);
  for (const std::string& line : lines) words += text("  - {}\n", printable(line));
  return words;
}

std::string facts_text(const LibraryFacts& facts) {
  std::string words;
  for (const char* name : {"path", "python", "configuration", "kernel", "device"}) {
    if (!facts[name].empty() && facts[name] != facts["library"])
      words += text("  {:<14} {}\n", name, printable(facts[name]));
  }
  return words;
}

std::string cause_text(Cause cause, const Style& style) {
  return cause == Cause::clean ? style.good(name(cause)) : style.fault(name(cause));
}

std::string conclusion_text(const Conclusion& c, const Style& style) {
  std::string words = text("{}: {}\n", cause_text(c.cause, style), printable(c.summary));
  words += section("Evidence", c.evidence) + section("Notes", c.notes) +
           section("Not proven", c.unproven);
  if (!c.workarounds.empty()) words += "\nWorkarounds, each of them tried\n";
  for (const Workaround& workaround : c.workarounds) {
    words += text("  - {}: {}\n", workaround.advice, workaround.trial);
    if (!workaround.command.empty()) words += text("    {}\n", printable(workaround.command));
  }
  return c.report.empty() ? words : words + text("\nBug report: {}\n", printable(c.report));
}

std::string row_text(const Experiment& cell) {
  const TrialStats& s = cell.subject;
  return text("  {:>7}  {:<36} {:>11} {:>9} {:>8} {:>9.2g} {:>8}  {}\n",
              cell.threads > 0 ? text("{}", cell.threads) : "-", cell.name,
              text("{}/{}", s.bad_trials, s.trials),
              text("{}/{}", s.bad_processes.size(), s.processes.size()),
              cell.step.is_product() ? percent_text(s.largest_share) : "-", s.largest_error,
              s.outputs.size(),
              cell.control.trials > 0 ? text("{}/{}, {:.2g}", cell.control.bad_trials,
                                             cell.control.trials, cell.control.largest_error)
                                      : "-");
}

// Returns doctor's table of cells. The pinned cores that were right are merged into one row, and so
// are the routines that were right in the survey.
std::string sweep_table(const std::deque<Experiment>& cells) {
  std::string rows;
  Experiment cores{.threads = 1};
  int count = 0;
  std::map<int, std::pair<Experiment, int>> surveyed;  // With the number of routines.
  for (const Experiment& cell : cells) {
    if (cell.subject.trials == 0) continue;
    if (cell.stands_for_many) {
      auto& [all, routines] = surveyed[cell.threads];
      all.subject.add(cell.subject);
      all.threads = cell.threads;
      all.name =
          text("{}, in {}", counted(++routines, "routine"), counted(all.subject.trials, "form"));
      continue;
    }
    if (cell.step.core < 0 || cell.bad()) {
      rows += row_text(cell);
      continue;
    }
    cores.subject.add(cell.subject);
    cores.control.add(cell.control);
    cores.name = text("{}, pinned: {}", split(cell.name, ',')[0], counted(++count, "core"));
  }
  if (count > 0) rows += row_text(cores);
  for (const auto& [threads, merged] : surveyed) rows += row_text(merged.first);
  if (rows.empty()) return "";
  return text("  {:>7}  {:<36} {:>11} {:>9} {:>8} {:>9} {:>8}  {}\n{}\n", "threads", "call",
              "bad trials", "processes", "corrupt", "max error", "distinct",
              "control: bad trials, max error", rows);
}

}  // namespace

std::string to_text(const Finding& finding, const Conclusion& conclusion, const Style& style) {
  std::string words = printable(
      text("call {}, {}: {} {} in {}{}", finding.call, name(finding.fault.kind), finding.routine,
           finding.shape.text(), finding.library,
           finding.library_details.empty() ? "" : text(" ({})", finding.library_details)));
  if (!conclusion.subject.facts.named.empty()) {
    words += text("\nreplayed in {}\n{}", name_of(conclusion.subject),
                  facts_text(conclusion.subject.facts));
  } else {
    words += '\n';
  }
  words += '\n' + conclusion_text(conclusion, style);
  words.pop_back();
  return words;
}

std::string to_text(const DoctorResult& result, const Style& style) {
  std::string words;
  for (const Conclusion& c : result.conclusions) {
    words += text("== {}\n{}\n{}{}\n", name_of(c.subject), facts_text(c.subject.facts),
                  sweep_table(c.sweep), conclusion_text(c, style));
  }
  for (const std::string& line : result.absent) words += text("not tried: {}\n", printable(line));
  return words + text("verdict: {}", cause_text(result.cause(), style));
}

std::string to_text(const std::vector<JudgedResult>& results) {
  std::string words;
  for (const JudgedResult& judged : results) {
    words += text("{}: {}\n  {}\n  tolerance: {}\n", printable(judged.name),
                  judged.assessment.bad() ? "WRONG" : "right", to_text(judged.assessment),
                  judged.tolerance);
    if (judged.passes_as) {
      words += text("  it would pass with --compute {}\n",
                    kComputeNames[static_cast<size_t>(*judged.passes_as)]);
    }
    if (judged.unjudged > 0) {
      words += text("  not judged: {} with a NaN or an Inf among the inputs\n",
                    counted(judged.unjudged, "element"));
    }
  }
  if (results.size() == 2) {
    const bool first = results[0].assessment.bad();
    if (first != results[1].assessment.bad())
      return words + text("{} is the wrong one", printable(results[first ? 0 : 1].name));
    return words + (first ? "both are wrong" : "both are right: any difference is rounding");
  }
  words.pop_back();
  return words;
}

}  // namespace tg::diagnose
