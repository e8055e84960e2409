#include "record/report.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "record/job.h"

namespace tg {
namespace {

uint64_t subtract_or_zero(uint64_t from, uint64_t amount) { return from - std::min(from, amount); }

std::string faults_text(const Report& report) {
  if (report.faults() == 0 && !report.checked_anything()) return "nothing was checked";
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

std::string no_calls_text(const Report& report) {
  const std::string heading = "saw no matrix multiply, so nothing was checked\n";
  const auto python = std::ranges::find_if(report.command, [](const std::string& word) {
    const std::string name = word.substr(word.rfind('/') + 1);
    return (name.starts_with("python") && !name.ends_with(".py")) || name == "torchrun" ||
           name == "pytest";
  });
  if (python == report.command.end()) {
    return heading +
           "The program may have made none, used only its own kernels, or linked its BLAS\n"
           "statically. In that case, link the shared library.";
  }
  const bool has_gpu = access("/dev/nvidiactl", F_OK) == 0;
  return heading +
         "The program may have made none, or used only its own kernels, as JAX does on the CPU.\n" +
         (has_gpu ? "On a GPU, XLA_FLAGS=--xla_gpu_enable_triton_gemm=false makes JAX use cuBLAS.\n"
                  : "") +
         "To test whether NumPy's and PyTorch's calls are seen: truegemm doctor --reach -- " +
         shell_word(python->find("python") != std::string::npos ? *python : "python");
}

std::string seconds_text(double seconds) {
  const double size = std::abs(seconds);
  if (size >= 100) return text("{:.0f} s", seconds);
  return size >= 0.09 ? text("{:.3g} s", seconds) : text("{:.2g} ms", 1e3 * seconds);
}

std::string operators_text(const Report& report) {
  const uint64_t scanned = report.total(Counter::operators_scanned);
  if (scanned == 0) return "";
  std::string lines =
      text("\n{} scanned, of which {} verified and {} run twice", counted(scanned, "operator"),
           report.total(Counter::operators_verified), report.total(Counter::operators_repeated));
  if (const uint64_t unjudged = report.total(Counter::operators_unjudged); unjudged > 0)
    lines += text("; {} could not be judged", unjudged);
  return lines;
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
  const bool follows_pytorch = report.total(Counter::operators_scanned) > 0;
  for (const BlindSpot& spot : kBlindSpots) {
    if (follows_pytorch && spot.name == "unseen_pytorch") continue;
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

std::string layer_nan_text(const LayerNan& nan) {
  if (nan.last_clean.empty())
    return text("a NaN came in with the input of {}, or was born in it", printable(nan.first_bad));
  return text(
      "a NaN was born between {}, the last clean layer, and the output of {}, the first bad one",
      printable(nan.last_clean), printable(nan.first_bad));
}

std::string summary_text(const Report& report, const Style& style) {
  if (report.total(Counter::calls) == 0 && !report.checked_anything())
    return no_calls_text(report) + layers_text(report);
  const std::string faults = faults_text(report);
  const bool is_clean = report.faults() == 0 && report.checked_anything();
  std::string lines =
      text("{}{}, {} checked: {}", counted(report.total(Counter::calls), "call"),
           report.processes.size() > 1 ? text(" in {} processes", report.processes.size()) : "",
           report.checked(), is_clean ? style.good(faults) : style.fault(faults));
  if (const uint64_t suppressed = report.total(Counter::suppressed); suppressed > 0)
    lines += text("\n{} suppressed", counted(suppressed, "finding"));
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
  lines += operators_text(report) + unseen_text(report);
  return lines + layers_text(report) + job_text(report) + saving_text(report);
}

}  // namespace tg
