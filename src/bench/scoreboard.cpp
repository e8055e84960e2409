#include "bench/scoreboard.h"

#include <algorithm>
#include <cmath>

#include "core/csv.h"

namespace tg::bench {
namespace {

constexpr int kLabelWidth = 52;
constexpr int kColumnWidth = 28;

std::string library_text(const Identity& identity) {
  return identity.library + (identity.details().empty() ? "" : text(" ({})", identity.details()));
}

}  // namespace

std::string Scoreboard::heading(const Machine& machine) const {
  if (csv_) return "group,problem,backend,us,gflops,predicted_us,library,note";
  std::string line = text("{}, {} caches\n{:{}}", machine.name(),
                          machine.cold_bytes() > 0 ? "cold" : "warm", "problem", kLabelWidth);
  for (const Entrant& entrant : entrants_) line += text("{:>{}}", entrant.label, kColumnWidth);
  line += text("\n{:{}}", "", kLabelWidth);
  for (size_t i = 0; i < entrants_.size(); ++i)
    line += text("{:>11}{:>10}{:>7}", "us", "GFLOP/s", "ratio");
  return line;
}

Scoreboard::Group& Scoreboard::group_named(const std::string& name) {
  const auto found = std::find_if(groups_.begin(), groups_.end(),
                                  [&](const Group& group) { return group.name == name; });
  if (found != groups_.end()) return *found;
  return groups_.emplace_back(Group{name, 0, std::vector<std::vector<double>>(entrants_.size())});
}

std::string Scoreboard::add(const Case& timed, const Problem& problem,
                            const std::vector<Score>& scores) {
  Group& group = group_named(timed.group);
  ++group.cases;
  std::string line = text("{:{}}", trimmed(timed.group + " " + timed.label()), kLabelWidth);
  for (size_t i = 0; i < scores.size(); ++i) {
    const Score& score = scores[i];
    const std::string& label = entrants_[i].label;
    any_wrong_ = any_wrong_ || !score.wrong.empty();
    if (!score.wrong.empty())
      notes_.insert(text("{} is WRONG on {}: {}", label, timed.label(), score.wrong));
    if (!score.skipped.empty()) notes_.insert(text("{} was skipped: {}", label, score.skipped));
    if (score.ns == 0) {
      line += text("{:>{}}", score.wrong.empty() ? "skipped" : "WRONG", kColumnWidth);
      continue;
    }
    // A GPU plan's details differ with every problem; the CSV has them.
    notes_.insert(text(
        "{} is {}", label,
        problem.memory == Memory::host ? library_text(score.identity) : score.identity.library));
    const double ratio = scores[0].ns / score.ns;
    if (ratio > 0) group.ratios[i].push_back(ratio);
    line += text("{:>11.{}f}{:>10.{}f}{:>7}", score.ns / 1000, score.ns < 1e4 ? 3 : 1,
                 problem.flops() / score.ns, problem.memory == Memory::host ? 1 : 0,
                 ratio > 0 ? text("{:.2f}", ratio) : "");
  }
  return csv_ ? csv_rows(timed, problem, scores) : line;
}

std::string Scoreboard::csv_rows(const Case& timed, const Problem& problem,
                                 const std::vector<Score>& scores) const {
  std::string rows;
  for (size_t i = 0; i < scores.size(); ++i) {
    const Score& score = scores[i];
    const auto number = [](bool known, double value) { return known ? text("{:.6g}", value) : ""; };
    rows += text("{}{},{},{},{},{},{},{},{}", i == 0 ? "" : "\n", csv_text(timed.group),
                 timed.label(), entrants_[i].label, number(score.ns > 0, score.ns / 1000),
                 number(score.ns > 0, problem.flops() / score.ns),
                 number(score.predicted_ns > 0, score.predicted_ns / 1000),
                 csv_text(library_text(score.identity)),
                 csv_text(score.wrong.empty() ? score.skipped : "WRONG: " + score.wrong));
  }
  return rows;
}

std::string Scoreboard::footing() const {
  std::string lines;
  for (const Group& group : groups_) {
    if (group.cases < 2 || entrants_.size() < 2) continue;
    lines += text("\n{:{}}", trimmed(text("{} geometric mean of {}", group.name, group.cases)),
                  kLabelWidth);
    for (const std::vector<double>& ratios : group.ratios) {
      double logs = 0;
      for (const double ratio : ratios) logs += std::log(ratio);
      // A mean over some of the problems would pass for one over all.
      const bool whole = ratios.size() == group.cases;
      lines += text(
          "{:>{}}",
          whole ? text("{:.3f}", std::exp(logs / static_cast<double>(group.cases))) : "incomplete",
          kColumnWidth);
    }
  }
  for (const std::string& note : notes_) lines += "\n" + note;
  return lines;
}

}  // namespace tg::bench
