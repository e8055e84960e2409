#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "bench/result_table.h"
#include "bench/timing.h"
#include "cli/cases.h"
#include "cli/progress_bar.h"
#include "platform/log.h"
#include "runtime/environment.h"
#include "select/tuning.h"

namespace tg::cli {
namespace {

using bench::Candidate;
using bench::Case;
using measure::Machine;

Result<std::vector<Candidate>> read_candidates(const std::vector<std::string>& labels) {
  std::vector<Candidate> candidates;
  for (const std::string& label : labels) {
    const Result<std::vector<Candidate>> some = bench::parse_candidate(label);
    TG_TRY(some);
    candidates.insert(candidates.end(), some->begin(), some->end());
  }
  return candidates;
}

// Picks the GPU if there is one, unless the options or the backends need the CPU.
Result<std::unique_ptr<Machine>> pick_machine(const BenchOptions& options,
                                              const std::vector<Candidate>& candidates) {
  const auto rules_out = [&](Memory memory) {
    return std::any_of(candidates.begin(), candidates.end(), [&](const Candidate& candidate) {
      return candidate.backend != nullptr && !candidate.backend->serves(memory);
    });
  };
  const bool needs_host = options.cases.cpu || rules_out(Memory::device);
  const bool needs_device = options.graph || options.cotenant >= 0 || rules_out(Memory::host);
  if (needs_host && needs_device) return invalid("the options ask for the CPU and the GPU at once");
  if (needs_host) return Machine::host();
  auto device = Machine::device(options.graph);
  if (device.ok() || needs_device) return device;
  return Machine::host();
}

// By default, the usual library is compared with our own kernels.
std::vector<std::string> default_candidates(const BenchOptions& options, Memory memory) {
  if (memory == Memory::host) return {"openblas", "cpu"};
  return {"cublaslt", options.cotenant >= 0 ? "auto+adaptive" : "hopper"};
}

Status check_cotenant_options(const BenchOptions& options, const Settings& settings,
                              bool any_adapts) {
  if (options.cotenant < 0) {
    if (options.cotenant_cluster != 1 || options.cotenant_burst_ms != 0)
      return invalid("--cotenant-cluster and --cotenant-burst-ms need --cotenant");
    if (any_adapts && settings.adaptive_force == 0)
      return invalid("+adaptive needs --cotenant, or TRUEGEMM_ADAPTIVE_SM_COUNT_FORCE");
    return refuse_adapting(settings);
  }
  if (options.cotenant % options.cotenant_cluster == 0) return {};
  return invalid("--cotenant {} is no multiple of --cotenant-cluster {}", options.cotenant,
                 options.cotenant_cluster);
}

// Returns whether the flags give a nonzero beta. Its value is not used, and nor is alpha's, because
// they could make random data overflow.
Result<bool> adds_c(const bench::Flags& flags) {
  bool adds = false;
  for (const auto& [flag, word] : flags) {
    if (flag != "--beta" && flag != "--betai") continue;
    char* end = nullptr;
    adds |= std::strtod(word.c_str(), &end) != 0;
    if (word.empty() || *end != '\0') return invalid("{} is '{}', not a number", flag, word);
  }
  return adds;
}

}  // namespace

Outcome bench(const BenchOptions& options) {
  const ParsedSettings parsed = environment_settings();
  for (const std::string& warning : parsed.warnings) say(warning);
  const Result<std::vector<Case>> cases = read_cases(options.cases);
  TG_TRY(cases);
  const Result<bool> with_c = adds_c(options.cases.flags);
  TG_TRY(with_c);
  Result<std::vector<Candidate>> candidates = read_candidates(options.backends);
  TG_TRY(candidates);
  const auto any_adapts = [&] { return std::ranges::any_of(*candidates, &Candidate::adaptive); };
  TG_TRY(check_cotenant_options(options, parsed.settings, any_adapts()));
  const auto picked = pick_machine(options, *candidates);
  TG_TRY(picked);
  Machine& machine = **picked;
  if (candidates->empty())
    candidates = read_candidates(default_candidates(options, machine.memory()));

  Tuning tuning(parsed.settings);
  bench::TimingOptions rules{
      .limits = limits_from(parsed.settings),
      .tuning = tuning,
      .scratch_bytes = static_cast<size_t>(parsed.settings.scratch_mb * kMiB),
      .adds_c = *with_c,
      .rounds = options.rounds,
      .round_ms = options.round_ms};
  rules.limits.workspace_bytes = options.cases.workspace_mb * kMiB;
  rules.limits.sm_count_target = options.sm_count_target;
  rules.limits.hint = forced_hint(parsed.settings);
  Result<std::unique_ptr<measure::Cotenant>> cotenant = std::unique_ptr<measure::Cotenant>();
  if (options.cotenant >= 0) {
    cotenant = measure::Cotenant::create(
        machine, {options.cotenant, options.cotenant_cluster, options.cotenant_burst_ms});
  }
  TG_TRY(cotenant);
  rules.cotenant = cotenant->get();
  Result<std::unique_ptr<adapt::Adapter>> adapter = std::unique_ptr<adapt::Adapter>();
  if (any_adapts() && machine.gpu() != nullptr)
    adapter = adapt::Adapter::create(*machine.gpu(), parsed.settings);
  TG_TRY(adapter);
  rules.adapter = adapter->get();
  using Form = bench::ResultTable::Form;
  const Form form = options.csv ? Form::csv : Form::table;
  bench::ResultTable table(*candidates, options.json ? Form::json : form);
  print(table.heading(machine));
  ProgressBar bar;
  for (const Case& each : *cases) {
    bar.count(&each - cases->data(), cases->size(), each.label());
    Problem problem = each.problem(machine.memory());
    if (options.fast_accumulation && is_fp8(each.type)) problem.compute = Compute::fp8_fast;
    const auto timings = bench::time_candidates(machine, problem, *candidates, rules);
    if (!timings.ok()) return invalid("{}: {}", each.label(), timings.status().message());
    bar.around([&] { print(table.add(each, problem, *timings)); });
  }
  bar.finish();
  if (!options.csv) print(table.footer());
  return table.any_wrong() ? 1 : 0;
}

}  // namespace tg::cli
