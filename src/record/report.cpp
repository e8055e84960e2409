#include "record/report.h"

#include <algorithm>
#include <cmath>

#include "core/stray_write.h"
#include "record/job.h"

namespace tg {
namespace {

uint64_t subtract_or_zero(uint64_t from, uint64_t amount) { return from - std::min(from, amount); }

std::string position_text(const Finding& finding) {
  const Position& at = finding.fault.at;
  return text("{}[{}, {}]{}", printable(finding.output()), at.row, at.col,
              finding.shape.batch > 1 ? text(" of matrix {}", at.batch) : "");
}

std::string span_text(const Range& range, const char* noun) {
  return range.size() == 1 ? text("{} {}", noun, range.begin)
                           : text("{}s {} to {}", noun, range.begin, range.end - 1);
}

std::string place_text(const Finding& finding) {
  return printable((finding.file.empty() ? "" : text(" at {}:{}", finding.file, finding.line)) +
                   (finding.layer.empty() ? "" : " in " + finding.layer) +
                   (finding.label.empty() ? "" : text(" [{}]", finding.label)));
}

std::string headline(const Finding& finding) {
  const Fault& fault = finding.fault;
  if (fault.kind == Kind::precision_suspect) return "seems less precise than was asked for";
  if (fault.kind == Kind::illegal_call) return "is illegal";
  if (is_stray_write(fault))
    return finding.repaired ? "wrote outside its output, which was undone"
                            : "wrote outside its output";
  if (finding.repair_failed) return "gave a result that could not be repaired, and is still wrong";
  if (fault.kind == Kind::wrong_result)
    return finding.repaired ? "gave a wrong result, which was repaired" : "gave a wrong result";
  const char* value = fault.kind == Kind::nan ? "NaN" : "Inf";
  if (fault.origin == Origin::none) return text("gave {}", value);
  if (fault.origin == Origin::overflow) return text("overflowed to {}", value);
  return text("gave {}, brought in by {}", value, name(fault.origin));
}

std::string non_finite_text(const Finding& finding) {
  const Fault& fault = finding.fault;
  std::string lines =
      text("{}, the first at {}", counted(fault.elements, "element"), position_text(finding));
  if (fault.origin == Origin::none) {
    lines += "; its origin is not known, because truegemm does not understand all of this call";
  } else if (fault.origin == Origin::overflow) {
    const bool solves = finding.names.output == "X" || finding.routine.ends_with("trsv");
    lines += text("; the inputs were finite, but {}too large for {}",
                  solves ? "A is singular, or the solution is " : "", finding.type);
  } else {
    lines += text(
        "\nThis is only the first visible symptom: the bad value was made before this call{}."
        "\nThe usual sources are softmax, log, a division, the optimiser and an all-reduce.",
        finding.last_clean_call > 0
            ? text(", and the last clean call was {}", finding.last_clean_call)
            : "");
  }
  if (finding.may_recover)
    lines += "\nNo clean step followed. Under a loss scaler, one would have made this harmless.";
  return lines;
}

std::string equation_text(const Finding& finding) {
  const Fault& fault = finding.fault;
  const std::string lines =
      text("the outputs do not satisfy this: {}", printable(finding.names.equation));
  if (fault.bound == 0) {
    return is_finite(fault.got) ? lines
                                : text("{}\n{} is {}, though the inputs are of moderate size",
                                       lines, position_text(finding), fault.got);
  }
  return text("{}\nits two sides differ by {:.3g}{}, and rounding explains at most {:.2g}", lines,
              fault.got, fault.confirmed_rows > 0 ? text(" in column {}", fault.at.col) : "",
              fault.bound);
}

std::string error_text(const Finding& finding) {
  const Fault& fault = finding.fault;
  if (fault.kind == Kind::illegal_call)
    return printable(finding.names.reason) + "; the library computes nothing, or ends the program";
  if (!finding.names.equation.empty()) return equation_text(finding);
  const bool complex = finding.type.starts_with('c');
  const char* part = fault.imaginary ? "the imaginary part of " : "the real part of ";
  if (is_stray_write(fault)) {
    const bool padding =
        fault.at.row >= finding.shape.sizes[0] || fault.at.col >= finding.shape.sizes[1];
    return text(
        "{}{} lies in {}, and changed from {:.9g} to {:.9g}\nthe library wrote there again when "
        "the call was repeated on private memory",
        complex ? part : "", position_text(finding), padding ? "the padding" : "the other triangle",
        fault.expected, fault.got);
  }
  if (is_finite(fault.got) && !is_finite(fault.expected) && fault.bound == 0) {
    return text("{}{} is {:.9g} and should be {}\na NaN or an Inf in an input did not reach {}",
                complex ? part : "", position_text(finding), fault.got, fault.expected,
                counted(fault.elements, "element"));
  }
  std::string lines =
      text("{}{} is {:.9g} and should be {:.9g}, give or take {:.2g}", complex ? part : "",
           position_text(finding), fault.got, fault.expected, fault.bound);
  if (fault.kind == Kind::precision_suspect) {
    return lines + text(
                       "\n{} like it were sampled: not proved wrong, but as if the library had "
                       "used TF32 or 16 bits",
                       counted(fault.elements, "element"));
  }
  if (fault.rows.size() == 0) return lines;
  lines += fault.confirmed_rows > 0
               ? text("\n{} failed; recomputing {} found ", counted(fault.suspect_rows, "checksum"),
                      fault.confirmed_rows)
               : "\nrecomputing a sample found ";
  return lines + text("{}, in {} and {}", counted(fault.elements, "wrong element"),
                      span_text(fault.rows, "row"), span_text(fault.cols, "column"));
}

std::string faults_text(const Report& report) {
  if (report.faults() == 0 && report.checked() == 0) return "nothing was checked";
  if (report.faults() == 0)
    return report.layer_nans.empty() ? "no findings" : "no findings in them";
  std::string line;
  const auto append = [&](Kind kind, const char* what) {
    const uint64_t count = report.total(name(kind));
    if (count > 0) line += text("{}{} {}", line.empty() ? "" : ", ", counted(count, "call"), what);
  };
  append(Kind::wrong_result, "gave a wrong result");
  append(Kind::precision_suspect, "seemed imprecise");
  append(Kind::nan, "gave NaN");
  append(Kind::inf, "gave Inf");
  append(Kind::illegal_call, "had an illegal argument");
  return line;
}

std::string seconds_text(double seconds) {
  const double size = std::abs(seconds);
  if (size >= 100) return text("{:.0f} s", seconds);
  return size >= 0.09 ? text("{:.3g} s", seconds) : text("{:.2g} ms", 1e3 * seconds);
}

std::string unseen_text(const Report& report) {
  // Above this share, whatever was not seen is a small part of the work.
  constexpr double kNearlyAll = 0.9;
  const std::optional<double> share = report.seen_share();
  std::string lines;
  if (share) {
    // Only the calls that went through the whole pipeline are timed.
    const bool untimed = report.total(Counter::graph_replays) +
                             report.total(info(Coverage::not_sampled).name) +
                             report.total(info(Coverage::checks_off).name) >
                         0;
    const std::string percent =
        *share < 0.01 && !untimed ? "under 1" : text("{:.0f}", std::floor(100 * *share));
    lines =
        text("\nthe calls that truegemm saw took {}{}% of the run's {}", untimed ? "at least " : "",
             percent, seconds_text(1e-9 * static_cast<double>(report.total(Counter::run_ns))));
  }
  const bool on_gpu = report.total(Counter::gpu_processes) > 0;
  for (const BlindSpot& spot : kBlindSpots) {
    if (report.total(spot.name) > 0 && share.value_or(0) < kNearlyAll)
      lines += text("\nnot seen: {}", on_gpu && !spot.on_gpu.empty() ? spot.on_gpu : spot.meaning);
  }
  return lines;
}

// Returns a line for each basis of the saving, except for those that make no difference to it.
std::string bases_text(const Report& report) {
  constexpr double kNegligible = 0.01;
  const double least = kNegligible * std::abs(report.saved_seconds());
  std::string lines;
  for (const SavingBasisInfo& basis : kSavingBases) {
    const double part = report.saved_seconds(basis);
    if (std::abs(part) <= least) continue;
    lines += text("\n  {} {}", seconds_text(std::abs(part)),
                  part > 0 ? basis.meaning : basis.meaning_of_loss);
  }
  return lines;
}

std::string saving_text(const Report& report) {
  const uint64_t run_ns = report.total(Counter::fast_run_ns);
  if (run_ns == 0) return "";
  const std::string length = seconds_text(1e-9 * static_cast<double>(run_ns));
  const std::string run = report.processes.size() > 1
                              ? text("processes that ran for {} in all", length)
                              : text("a run of {}", length);
  const uint64_t routed = report.total(Counter::routed);
  if (routed == 0)
    return text("\n--fast saved nothing in {}: every call stayed with the program's library", run);
  const uint64_t uncompared = report.uncompared_calls();
  if (uncompared == routed) {
    return text(
        "\nwhat --fast saved in {} is not known: no routed call was compared with the library",
        run);
  }
  const double saved = report.saved_seconds();
  const double without = 1e-9 * static_cast<double>(run_ns) + saved;
  std::string lines = saved < 0 ? text("\n--fast lost about {} in {}", seconds_text(-saved), run)
                                : text("\n--fast saved about {} of {}, leaving {}",
                                       seconds_text(saved), seconds_text(without), run);
  lines += bases_text(report);
  // The last few calls of each problem may be left over, and are not worth a line.
  if (uncompared > routed / 20)
    lines += text("\n  not counting {} never compared with the library",
                  counted(uncompared, "routed call"));
  return lines;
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

double Report::checked_share() const {
  const auto checked = static_cast<double>(total(Counter::checked_kiloflops));
  const auto unchecked = static_cast<double>(total(Counter::unchecked_kiloflops));
  return unchecked > 0 ? checked / (checked + unchecked) : 1;
}

std::optional<double> Report::seen_share() const {
  const auto run_ns = static_cast<double>(total(Counter::run_ns));
  if (run_ns == 0) return std::nullopt;
  // Calls on several threads or streams overlap.
  return std::min(static_cast<double>(total(Counter::seen_ns)) / run_ns, 1.0);
}

uint64_t Report::awaiting_verdict() const {
  uint64_t left = total(Counter::calls);
  for (const CoverageInfo& coverage : kCoverage)
    left = subtract_or_zero(left, total(coverage.name));
  return left;
}

double Report::saved_seconds(const SavingBasisInfo& basis) const {
  return 1e-9 * static_cast<double>(static_cast<int64_t>(total(basis.counter)));
}

double Report::saved_seconds() const {
  double sum = 0;
  for (const SavingBasisInfo& basis : kSavingBases) sum += saved_seconds(basis);
  return sum;
}

uint64_t Report::uncompared_calls() const {
  return subtract_or_zero(total(Counter::routed), total(Counter::compared_calls));
}

uint64_t Report::faults() const {
  uint64_t sum = 0;
  for (const std::string_view kind : kKindNames) sum += total(kind);
  return sum;
}

uint64_t Report::unlisted_faults() const { return subtract_or_zero(faults(), findings.size()); }

std::string finding_text(const Finding& finding, const ProcessId* process) {
  std::string lines =
      text("call {}{} {}: {}{}{}\n{}{}\n{}", finding.call,
           process != nullptr ? text(" of rank {} (pid {})", process->rank, process->pid) : "",
           headline(finding), finding.routine,
           finding.fault.kind == Kind::illegal_call ? "" : " " + finding.shape.text(),
           place_text(finding), finding.library,
           finding.library_details.empty() ? "" : text(" ({})", finding.library_details),
           is_non_finite(finding.fault.kind) ? non_finite_text(finding) : error_text(finding));
  if (finding.sampled_after && is_non_finite(finding.fault.kind)) {
    lines += text("\nCalls were sampled, so the first bad one is in ({}..{}].",
                  *finding.sampled_after, finding.call);
  }
  for (const std::string& frame : finding.backtrace) lines += "\nfrom " + printable(frame);
  if (!finding.history.empty()) lines += "\nhistory: " + printable(finding.history);
  if (finding.capture.empty()) return lines;
  return lines + "\nnext: truegemm diagnose " + shell_word(finding.capture);
}

std::string layer_nan_text(const LayerNan& nan) {
  if (nan.last_clean.empty())
    return text("a NaN came in with the input of {}, or was born in it", printable(nan.first_bad));
  return text(
      "a NaN was born between {}, the last clean layer, and the output of {}, the first bad one",
      printable(nan.last_clean), printable(nan.first_bad));
}

std::string window_text(const Finding& finding) {
  std::string lines =
      text("the calls in ({}..{}]:", finding.sampled_after.value_or(0), finding.call);
  for (const auto& [problem, kernel, calls] : finding.window)
    lines += text("\n{:>8}  {} in {}", calls, problem, kernel);
  return lines;
}

std::string recurring_text(const Report& report) {
  std::string lines = text("of {} here with a sampled finding, so many had this in its window:",
                           counted(report.sampled_runs, "run"));
  for (const auto& [problem, kernel, runs] : report.recurring)
    lines += text("\n{:>8}  {} in {}", runs, problem, kernel);
  return lines;
}

std::string summary_text(const Report& report) {
  if (report.total(Counter::calls) == 0) {
    return "saw no matrix multiply, so nothing was checked\n"
           "The program may have made none, linked its BLAS or cuBLAS statically (link the shared\n"
           "library), or used only its own kernels, as XLA does on the CPU and with Triton on a "
           "GPU\n"
           "(XLA_FLAGS=--xla_gpu_enable_triton_gemm=false). For Python: truegemm doctor --reach -- "
           "python" +
           layers_text(report);
  }
  std::string lines =
      text("{}{}, {} checked: {}", counted(report.total(Counter::calls), "call"),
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
  if (report.checked_share() < 1 && report.checked() > 0)
    lines += text("\n{}% of the operations were checked",
                  std::floor(1000 * report.checked_share()) / 10);
  if (const uint64_t repaired = report.total(Counter::repaired); repaired > 0) {
    lines += text("\n{} repaired", repaired);
  }
  if (const uint64_t episodes = report.total(Counter::recovered_episodes); episodes > 0) {
    lines +=
        text("\n{} of f16 overflow recovered, as under a loss scaler ({} in all)",
             counted(episodes, "episode"), counted(report.total(Counter::recovered_calls), "call"));
  }
  if (const uint64_t replays = report.total(Counter::graph_replays); replays > 0) {
    lines += text("\n{} scanned again when CUDA graphs replayed them", replays);
  }
  if (const uint64_t cleared = report.total(Counter::cleared); cleared > 0) {
    lines += text("\n{} failed a GPU checksum, but showed nothing wrong when recomputed", cleared);
  }
  if (const uint64_t routed = report.total(Counter::routed); routed > 0) {
    lines += text("\n{} sent to a faster backend", routed);
  }
  if (report.total(name(Kind::wrong_result)) > 0)
    lines += "\nthe routines of that library which truegemm does not check are suspect too";
  lines += unseen_text(report);
  return lines + layers_text(report) + job_text(report) + saving_text(report);
}

}  // namespace tg
