#include "record/report.h"

#include <algorithm>

namespace tg {
namespace {

uint64_t less(uint64_t from, uint64_t amount) { return from - std::min(from, amount); }

std::string position_text(const Finding& finding) {
  const Position& at = finding.fault.at;
  return text("D[{}, {}]{}", at.row, at.col,
              finding.batch > 1 ? text(" of matrix {}", at.batch) : "");
}

std::string headline(const Fault& fault) {
  if (fault.kind == Kind::wrong_result) return "gave a wrong result";
  const char* value = fault.kind == Kind::nan ? "NaN" : "Inf";
  if (fault.origin == Origin::overflow) return text("overflowed to {}", value);
  return text("gave {}, brought in by {}", value, name(fault.origin));
}

std::string evidence_text(const Finding& finding) {
  const Fault& fault = finding.fault;
  if (fault.kind != Kind::wrong_result) {
    return text("{}, the first at {}{}", counted(fault.elements, "element"), position_text(finding),
                fault.origin == Origin::overflow
                    ? text("; the inputs were finite, but too large for {}", finding.type)
                    : "; the bad value was made before this call");
  }
  std::string lines = text("{} is {:.9g} and should be {:.9g}, give or take {:.2g}",
                           position_text(finding), fault.got, fault.expected, fault.bound);
  if (fault.confirmed_rows > 0) {
    lines += text("\n{} failed; recomputing {} found {}", counted(fault.suspect_rows, "checksum"),
                  fault.confirmed_rows, counted(fault.elements, "wrong element"));
  }
  return lines;
}

std::string faults_text(const Report& report) {
  if (report.faults() == 0) return report.checked() > 0 ? "no findings" : "nothing was checked";
  std::string line;
  const auto append = [&](Kind kind, const char* what) {
    const uint64_t count = report.total(name(kind));
    if (count > 0) line += text("{}{} {}", line.empty() ? "" : ", ", counted(count, "call"), what);
  };
  append(Kind::wrong_result, "gave a wrong result");
  append(Kind::nan, "gave NaN");
  append(Kind::inf, "gave Inf");
  return line;
}

}  // namespace

uint64_t Report::total(std::string_view name) const {
  const auto found = totals.find(name);
  return found != totals.end() ? found->second : 0;
}

uint64_t Report::checked() const {
  uint64_t sum = 0;
  for (const CoverageInfo& coverage : kCoverage) sum += coverage.checked ? total(coverage.name) : 0;
  return sum;
}

uint64_t Report::awaiting_verdict() const {
  uint64_t left = total(Tally::calls);
  for (const CoverageInfo& coverage : kCoverage) left = less(left, total(coverage.name));
  return left;
}

uint64_t Report::faults() const {
  uint64_t sum = 0;
  for (const std::string_view kind : kKindNames) sum += total(kind);
  return sum;
}

uint64_t Report::unlisted_faults() const { return less(faults(), findings.size()); }

std::string finding_text(const Finding& finding, const ProcessId* process) {
  return text("call {}{} {}: {} {}\n{}{}\n{}", finding.call,
              process != nullptr ? text(" of rank {} (pid {})", process->rank, process->pid) : "",
              headline(finding.fault), finding.routine,
              shape_text(finding.m, finding.n, finding.k, finding.batch), finding.library,
              finding.library_details.empty() ? "" : text(" ({})", finding.library_details),
              evidence_text(finding));
}

std::string summary_text(const Report& report) {
  if (report.total(Tally::calls) == 0) {
    return "saw no matrix multiply, so nothing was checked\n"
           "The program may have made none, linked its BLAS statically, opened it with dlopen,\n"
           "or used only kernels of its own or routines that truegemm does not intercept.";
  }
  std::string lines =
      text("{}{}, {} checked: {}", counted(report.total(Tally::calls), "call"),
           report.processes.size() > 1 ? text(" in {} processes", report.processes.size()) : "",
           report.checked(), faults_text(report));
  for (const CoverageInfo& coverage : kCoverage) {
    const uint64_t count = report.total(coverage.name);
    if (count > 0)
      lines += text("\n{} {}{}", count, coverage.checked ? "" : "unchecked: ", coverage.meaning);
  }
  if (report.awaiting_verdict() > 0) {
    lines += text("\n{} unchecked: no verdict had arrived", report.awaiting_verdict());
  }
  if (const uint64_t replays = report.total(Tally::graph_replays); replays > 0) {
    lines += text("\n{} scanned again when CUDA graphs replayed them", replays);
  }
  if (const uint64_t cleared = report.total(Tally::cleared); cleared > 0) {
    lines += text("\n{} failed a GPU checksum, but showed nothing wrong when recomputed", cleared);
  }
  if (const uint64_t routed = report.total(Tally::routed); routed > 0) {
    lines += text("\n{} sent to a faster backend", routed);
  }
  return lines;
}

}  // namespace tg
