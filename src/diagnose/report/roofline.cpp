#include "diagnose/report/roofline.h"

#include <filesystem>

#include "core/settings.h"
#include "measure/workload.h"
#include "platform/cpu.h"
#include "platform/file.h"
#include "platform/threads.h"
#include "record/cells.h"
#include "select/choose.h"

namespace tg::diagnose {
namespace {

using measure::Machine;

constexpr int kFormat = 1;
constexpr std::string_view kHeader = "format,what,per_us";
constexpr size_t kWorkspaceBytes = 32 * kMiB;
constexpr double kRoundNs = 15e6;

Problem product(Memory memory, Type type, Compute compute, int64_t m, int64_t n, int64_t k) {
  Type output = is_fp8(type) ? Type::bf16 : type;
  if (type == Type::i8) output = Type::i32;
  Problem p{.m = m, .n = n, .k = k, .memory = memory, .compute = compute};
  // FP8 is always measured in E4M3, because cuBLASLt cannot multiply two E5M2 operands.
  p.a = p.b = matrix(is_fp8(type) ? Type::e4m3 : type, k, true);
  p.b = transposed(p.b);
  p.c = p.d = matrix(output, m, false);
  p.scalar_type = compute == Compute::f64 ? Type::f64 : Type::f32;
  if (compute == Compute::i32) p.scalar_type = Type::i32;
  if (compute == Compute::f16) p.scalar_type = Type::f16;
  return p;
}

// Returns the best time of the default backend and of our own, since either may be faster.
Result<double> best_ns(Machine& machine, const Problem& problem) {
  const Result<measure::Workload> workload = measure::Workload::create(machine, problem);
  TG_TRY(workload);
  const Result<measure::Buffer> workspace = machine.allocate(kWorkspaceBytes);
  TG_TRY(workspace);
  const LaunchContext launch{machine.stream(), workspace->get(), kWorkspaceBytes};
  Result<double> best = unsupported("no backend has its type");
  for (const char* name : {"", machine.gpu() != nullptr ? "hopper" : "cpu"}) {
    // A split product has a roof of its own.
    const Result<Choice> choice = choose(
        problem, {.gpu = machine.gpu(), .workspace_bytes = kWorkspaceBytes, .split_f32 = false},
        name);
    int count = 1;
    for (int round = 0; choice.ok() && round < 4; ++round) {
      const Result<double> ns = machine.time(
          count, [&](int turn) { return choice->plan->run(workload->operands(turn), launch); });
      TG_TRY(ns);
      if (!best.ok() || *ns < *best) best = *ns;
      count = static_cast<int>(std::clamp(kRoundNs / *ns, 1.0, 100.0));
    }
  }
  return best;
}

// Times square products of doubling size, up to a limit or until the next would take too long.
Result<double> measure_flops(Machine& machine, Type type, Compute compute) {
  const int64_t largest = machine.gpu() != nullptr ? 8192 : 2048;
  double best = 0;
  for (int64_t side = largest / 16; side <= largest; side *= 2) {
    const Problem problem = product(machine.memory(), type, compute, side, side, side);
    const Result<double> ns = best_ns(machine, problem);
    TG_TRY(ns);
    best = std::max(best, problem.flops() / *ns);
    if (*ns > kRoundNs / 4) break;
  }
  return best;
}

// Measures bandwidth with a matrix-vector product whose matrix is larger than the caches.
Result<double> measure_bytes(Machine& machine) {
  const Problem problem = machine.gpu() != nullptr
                              ? product(Memory::device, Type::f16, Compute::f32, 32768, 1, 8192)
                              : product(Memory::host, Type::f64, Compute::f64, 8192, 1, 4096);
  const Result<double> ns = best_ns(machine, problem);
  TG_TRY(ns);
  return problem.bytes() / *ns;
}

}  // namespace

Roofline::Roofline(std::string path, bool may_measure)
    : path_(std::move(path)), may_measure_(may_measure) {
  const Result<std::string> kept = read_file(path_, kMiB);
  if (!kept.ok()) return;
  for (const std::string& line : split(*kept, '\n')) {
    Cells in(line);
    if (!in.expect_format(kFormat).ok()) continue;
    const std::string what = in.word();
    const int64_t per_us = in.number();
    if (per_us > 0) rates_.insert_or_assign(what, static_cast<double>(per_us) / 1000);
  }
}

Result<Machine*> Roofline::machine_for(const ProfiledProblem& problem) {
  if (!machines_.contains(problem.on_gpu))
    machines_.emplace(problem.on_gpu, problem.on_gpu ? Machine::device() : Machine::host());
  const auto& machine = machines_.at(problem.on_gpu);
  if (!machine.ok() ||
      problem.device != (problem.on_gpu ? (*machine)->gpu()->properties().name : cpu_name()))
    return unsupported("this machine has no {}", problem.device);
  return machine->get();
}

Result<double> Roofline::rate(const ProfiledProblem& problem, Type type, Compute compute) {
  const std::string what =
      text("{}{}: {}", problem.device,
           problem.on_gpu ? "" : ", " + counted(default_thread_count(), "thread"),
           type == Type::none ? "bytes"
                              : text("{} operations in {}", info(type).name,
                                     kComputeNames[static_cast<size_t>(compute)]));
  if (const auto known = rates_.find(what); known != rates_.end()) return known->second;
  if (!may_measure_) return unsupported("measuring it would disturb the run, which has not ended");
  const Result<Machine*> machine = machine_for(problem);
  TG_TRY(machine);
  Result<double> rate =
      type == Type::none ? measure_bytes(**machine) : measure_flops(**machine, type, compute);
  rates_.emplace(what, rate);
  const std::filesystem::path path = path_;
  if (!rate.ok() || path.empty()) return rate;
  // A failure to write the cache is ignored, since the rate can be measured again.
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  static_cast<void>(
      append_row(path, kHeader, text("{},{},{:.0f}\n", kFormat, csv_text(what), *rate * 1000)));
  return rate;
}

Result<Roof> Roofline::roof(const ProfiledProblem& problem, Compute compute) {
  // A split product is three f16 products.
  const Type type = part_type(problem.type);
  const bool is_split = type == Type::f32 && compute == problem.compute &&
                        problem.kernel.starts_with("truegemm hopper");
  const Result<double> flops =
      is_split ? rate(problem, Type::f16, Compute::f32) : rate(problem, type, compute);
  TG_TRY(flops);
  const Result<double> bytes = rate(problem, Type::none, compute);
  TG_TRY(bytes);
  return Roof{*flops / (is_split ? 3 : 1), *bytes};
}

std::optional<double> Roofline::split_ns(const ProfiledProblem& problem) {
  if (!may_measure_ || !problem.on_gpu || part_type(problem.type) != Type::f32 ||
      problem.compute != Compute::f32)
    return std::nullopt;
  const Result<Machine*> machine = machine_for(problem);
  if (!machine.ok()) return std::nullopt;
  Problem p = product(Memory::device, problem.type, Compute::f32, problem.m, problem.n, problem.k);
  p.batch = problem.batch;
  const Limits limits{.gpu = (*machine)->gpu(),
                      .workspace_bytes = static_cast<size_t>(Settings().scratch_mb * kMiB)};
  const Choice choice = *choose_by_rules({.problem = p, .limits = limits, .can_forward = true});
  return choice.plan ? std::optional(choice.plan->predicted_ns()) : std::nullopt;
}

}  // namespace tg::diagnose
