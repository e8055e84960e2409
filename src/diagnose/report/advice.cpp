#include "diagnose/report/advice.h"

#include <algorithm>
#include <csignal>

#include "core/routines.h"
#include "diagnose/report/roofline.h"
#include "intercept/gpu_routine_reader.h"
#include "platform/file.h"
#include "platform/process.h"

namespace tg::diagnose {
namespace {

// The fraction of the roof that a real call can reach. The roof is measured on the best shape, in a
// short burst.
constexpr double kAttainable = 0.8;
constexpr double kSmallCallNs = 50'000;
constexpr int64_t kLeastBatch = 8;

bool could_use_tf32(const ProfiledProblem& p) {
  return p.on_gpu && p.type == Type::f32 && p.compute == Compute::f32;
}

bool is_running(const Report& report) {
  const std::string here = host_name();
  return std::ranges::any_of(report.processes, [&](const ProcessId& process) {
    return process.host == here && process.pid > 0 && process.pid <= INT32_MAX &&
           kill(static_cast<pid_t>(process.pid), 0) == 0;
  });
}

// On a GPU only general products are tuned and routed, and on the host gemv, syrk and herk too.
bool can_be_routed(const ProfiledProblem& p) {
  return !p.on_gpu || p.routine.find("emm") != std::string::npos || p.routine.ends_with("Matmul");
}

struct Remedies {
  std::string tf32;
  std::string tune;
};

// `row` must have a roof. `tf32` is the device's roof in TF32, if the row could use that mode.
// `split_ns` is the time of a call under --fast, if that would split it.
std::optional<Advice> advise(const ProfileRow& row, const std::optional<Roof>& tf32,
                             std::optional<double> split_ns, const Remedies& remedies) {
  const ProfiledProblem& p = row.problem;
  // None of the remedies applies to a solve or a factorisation.
  if (p.on_gpu ? gpu_routine_named(p.routine) != nullptr : !names_a_product(p.routine))
    return std::nullopt;
  // The roof is only an estimate, so a gain of less than a quarter of the time counts as none.
  const auto gain = [&](const Roof& roof) {
    const double saved = row.mean_ns() - roof.least_ns(p) / kAttainable;
    return saved > row.mean_ns() / 4 ? saved * static_cast<double>(row.calls) : 0;
  };
  const double at_roof = gain(*row.roof);
  const bool ours = p.kernel.starts_with("truegemm");
  const bool small = row.mean_ns() < kSmallCallNs;
  if (p.misaligned && size_of(p.type) <= 2 && !ours && !small && at_roof > 0)
    return Advice{"misaligned", "use --fast, or pad each size to a multiple of 16 bytes", at_roof};
  const bool could_split = split_ns && !ours && can_be_routed(p) && *split_ns < row.mean_ns();
  const std::string split =
      "use --fast, which splits f32 for the tensor cores and is no less exact";
  if (tf32 && !small && gain(*tf32) > 2 * at_roof) {
    return Advice{"tf32_off",
                  text("if 10 bits of each input will do, {}{}", remedies.tf32,
                       could_split ? "; if not, " + split : ""),
                  gain(*tf32)};
  }
  if (could_split)
    return Advice{"no_tensor_cores", split,
                  (row.mean_ns() - *split_ns) * static_cast<double>(row.calls)};
  const bool in_a_loop = row.calls - row.repeats <= row.calls / kLeastBatch;
  if (p.batch == 1 && small && in_a_loop && at_roof > 0)
    return Advice{"should_be_batched", "if the calls are independent, make them as one", at_roof};
  if (!small && !ours && row.roof_share() < 0.5 && can_be_routed(p))
    return Advice{"tune", remedies.tune, at_roof};
  return std::nullopt;
}

}  // namespace

void assess_profile(Report& report, const std::string& folder) {
  const Remedies remedies{
      report.uses_pytorch() ? "torch.set_float32_matmul_precision('high')" : "allow TF32",
      text("before a run with --fast, truegemm tune --from {}", shell_word(folder))};
  Roofline roofline(cache_path("roofline.csv"), !is_running(report));
  for (ProfileRow& row : report.profile) {
    const Result<Roof> roof = roofline.roof(row.problem, row.problem.compute);
    if (!roof.ok()) {
      report.no_roof = roof.status().message();
      continue;
    }
    row.roof = *roof;
    if (row.mean_ns() == 0) continue;
    std::optional<Roof> tf32;
    if (could_use_tf32(row.problem)) {
      if (const Result<Roof> faster = roofline.roof(row.problem, Compute::tf32); faster.ok())
        tf32 = *faster;
    }
    row.advice = advise(row, tf32, roofline.split_ns(row.problem), remedies);
  }
}

}  // namespace tg::diagnose
