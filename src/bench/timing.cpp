#include "bench/timing.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "check/gpu/product_check.h"
#include "measure/workload.h"
#include "platform/process.h"
#include "select/choose.h"

namespace tg::bench {
namespace {

// This many calls, of up to seven kernels each, fit in the driver's launch queue.
constexpr int kMostDeviceLaunches = 128;
constexpr int kMostHostLaunches = 1'000'000;

struct Modifier {
  std::string_view name;
  bool Candidate::*flag;
};

constexpr Modifier kModifiers[] = {
    {"scan", &Candidate::scan},       {"verify", &Candidate::verify},
    {"uniform", &Candidate::uniform}, {"dynamic", &Candidate::dynamic},
    {"scratch", &Candidate::scratch}, {"adaptive", &Candidate::adaptive}};

// Runs and times one candidate's plan.
class Runner {
 public:
  Runner(Machine& machine, const Problem& problem, std::shared_ptr<const Plan> plan,
         const LaunchContext& launch)
      : machine_(machine), problem_(problem), plan_(std::move(plan)), launch_(launch) {}

  Status add_checks(CheckLevel level) {
    if (machine_.gpu() == nullptr) return invalid("+scan and +verify are for GPU backends");
    static const auto& pool = *new auto(GpuCheckPool::create(*machine_.gpu(), {}));
    TG_TRY(pool);
    pool_ = pool->get();
    level_ = level;
    return {};
  }

  void add_adapter(adapt::Adapter* adapter, const Limits& limits, const Candidate& candidate,
                   bool pinned) {
    adapter_ = adapter;
    limits_ = limits;
    only_backend_ = candidate.backend != nullptr ? candidate.backend->name : "";
    pinned_ = pinned;
  }

  Status run(const Operands& operands) {
    if (adapter_ == nullptr) return run_checked(*plan_, operands, launch_);
    LaunchContext launch = launch_;
    const adapt::AdaptedLaunch adapted(adapter_, {problem_, plan_, limits_, only_backend_, pinned_},
                                       launch);
    TG_TRY(run_checked(*adapted.plan(), operands, launch));
    last_ = adapted.plan();
    return {};
  }

  // Runs an adaptive candidate until its probes have detected the cotenant and it has chosen a
  // plan.
  Status warm_up(const Workload& workload, bool bursts) {
    constexpr int kLaunchesPerStep = 16;
    constexpr int64_t kLongestNs = 2'000'000'000;
    if (adapter_ == nullptr) return {};
    const int64_t wanted = adapter_->progress(launch_.stream).readings + (bursts ? 8 : 4);
    const int64_t start = steady_ns();
    for (int turn = 0; steady_ns() - start < kLongestNs;) {
      TG_TRY(machine_.time(kLaunchesPerStep, [&](int) { return run(workload.operands(turn++)); }));
      const adapt::Adapter::Progress progress = adapter_->progress(launch_.stream);
      if (progress.readings >= wanted && progress.decided && progress.hint.bursts == bursts) break;
    }
    return {};
  }

  // Times one round. The first round only finds how many launches take `round_ms`. With `fill`, a
  // round repeats its launches until that time has passed, so that it spans a cotenant's bursts.
  Status time_round(const Workload& workload, int& turn, double round_ms, bool fill) {
    double total_ns = 0;
    int parts = 0;
    do {
      const int first = std::exchange(turn, (turn + launches_) % kMostHostLaunches);
      const Result<double> ns =
          machine_.time(launches_, [&](int i) { return run(workload.operands(first + i)); });
      TG_TRY(ns);
      total_ns += *ns;
      ++parts;
    } while (fill && !times_.empty() && total_ns * launches_ < 0.9e6 * round_ms);
    times_.push_back(total_ns / parts);
    const double most = machine_.gpu() != nullptr ? kMostDeviceLaunches : kMostHostLaunches;
    launches_ = static_cast<int>(std::clamp(std::ceil(1e6 * round_ms / times_.back()), 1.0, most));
    return {};
  }

  const Plan& last_plan() const { return last_ ? *last_ : *plan_; }

  double median_ns() {
    std::sort(times_.begin() + 1, times_.end());
    return times_[1 + (times_.size() - 1) / 2];
  }

 private:
  Status run_checked(const Plan& plan, const Operands& operands,
                     const LaunchContext& launch) const {
    if (pool_ == nullptr) return plan.run(operands, launch);
    // Every launch reports to the same slot, which nobody reads.
    static uint64_t calls = 0;
    const Gemm gemm{problem_, operands};
    const Device& gpu = pool_->gpu();
    const GpuCheckPool::Slot slot{.index = 0,
                                  .stream_key = {0, gpu.capture_id(launch.stream)},
                                  .graph = gpu.lifetime_of_capture(launch.stream)};
    GpuProductCheck check(*pool_, slot, gemm, plan, launch,
                          {.level = level_, .seed = random_bits(0, calls++), .may_overlap = true});
    TG_TRY(check.enqueue_before());
    TG_TRY(plan.run(operands, check.launch()));
    return check.enqueue_after();
  }

  Machine& machine_;
  const Problem& problem_;
  std::shared_ptr<const Plan> plan_;
  LaunchContext launch_;
  GpuCheckPool* pool_ = nullptr;
  CheckLevel level_ = CheckLevel::off;
  adapt::Adapter* adapter_ = nullptr;
  Limits limits_;
  std::string_view only_backend_;
  bool pinned_ = false;
  std::shared_ptr<const Plan> last_;
  int launches_ = 2;
  std::vector<double> times_;
};

Limits limits_for(const Machine& machine, const Candidate& candidate,
                  const TimingOptions& options) {
  Limits limits = options.limits;
  limits.gpu = machine.gpu();
  if (candidate.scratch) limits.workspace_bytes = options.scratch_bytes;
  limits.uniform_order = candidate.uniform;
  limits.dynamic = candidate.dynamic;
  limits.checked = candidate.scan || candidate.verify;
  limits.solution = candidate.solution;
  return limits;
}

using Runners = std::vector<std::pair<CandidateResult*, Runner>>;

Status time_rounds(Runners& runners, const Workload& workload, const TimingOptions& options) {
  const bool bursts = options.cotenant != nullptr && options.cotenant->config().burst_ms > 0;
  if (options.cotenant != nullptr) {
    for (auto& [result, runner] : runners) TG_TRY(runner.warm_up(workload, bursts));
  }
  int turn = 0;
  for (int round = 0; round <= options.rounds; ++round) {
    // The order rotates, since each candidate heats the chip for the next.
    for (size_t i = 0; i < runners.size(); ++i)
      TG_TRY(runners[(i + round) % runners.size()].second.time_round(workload, turn,
                                                                     options.round_ms, bursts));
  }
  return {};
}

}  // namespace

Result<std::vector<Candidate>> parse_candidate(const std::string& label) {
  const std::vector<std::string> parts = split(label, '+');
  const std::vector<std::string> name = split(parts[0], ':');
  Candidate candidate{.label = label};
  if (parts[0] != "auto") {
    const Result<const Backend*> backend = find_backend(name[0]);
    TG_TRY(backend);
    candidate.backend = *backend;
  }
  for (size_t i = 1; i < parts.size(); ++i) {
    const auto* modifier = std::find_if(std::begin(kModifiers), std::end(kModifiers),
                                        [&](const Modifier& row) { return row.name == parts[i]; });
    if (modifier == std::end(kModifiers))
      return invalid("'{}' is not one of {}", parts[i], names_in(kModifiers));
    candidate.*modifier->flag = true;
  }
  if (name.size() == 1 || candidate.backend == nullptr) return std::vector{candidate};

  std::vector<Candidate> candidates;
  for (int solution = 0; solution < candidate.backend->solutions && name.size() == 2; ++solution) {
    if (name[1] != "all" && parse_integer(name[1]) != solution) continue;
    candidate.solution = solution;
    candidate.label = text("{}:{}{}", name[0], solution, label.substr(parts[0].size()));
    candidates.push_back(candidate);
  }
  if (!candidates.empty()) return candidates;
  return invalid("'{}' needs a solution from 0 to {}, or all", label,
                 candidate.backend->solutions - 1);
}

Result<std::vector<CandidateResult>> time_candidates(Machine& machine, const Problem& problem,
                                                     const std::vector<Candidate>& candidates,
                                                     const TimingOptions& options) {
  Result<Workload> workload = Workload::create(machine, problem);
  TG_TRY(workload);
  if (options.adds_c) TG_TRY(workload->add_c());
  const size_t workspace_bytes =
      machine.gpu() != nullptr ? std::max(options.limits.workspace_bytes, options.scratch_bytes)
                               : 0;
  const Result<Buffer> workspace = machine.allocate(workspace_bytes);
  TG_TRY(workspace);

  std::vector<CandidateResult> results(candidates.size());
  Runners runners;
  for (size_t i = 0; i < candidates.size(); ++i) {
    const Limits limits = limits_for(machine, candidates[i], options);
    const Result<Choice> choice = candidates[i].backend != nullptr
                                      ? choose(problem, limits, candidates[i].backend->name)
                                      : options.tuning.choose({problem, limits});
    results[i].skipped = choice.status().message();
    if (!choice.ok()) continue;
    results[i].identity = choice->plan->identity();
    results[i].predicted_ns = choice->plan->predicted_ns();
    Runner runner(
        machine, problem, choice->plan,
        {machine.stream(), workspace->get(),
         candidates[i].adaptive ? limits.workspace_bytes : choice->plan->workspace_bytes()});
    if (candidates[i].adaptive && !choice->pinned)
      runner.add_adapter(options.adapter, limits, candidates[i], limits.solution >= 0);
    if (candidates[i].scan || candidates[i].verify)
      TG_TRY(runner.add_checks(candidates[i].verify ? CheckLevel::verify : CheckLevel::scan));
    const Result<std::string> wrong =
        workload->check_result([&](const Operands& operands) { return runner.run(operands); });
    if (wrong.status().code() == Code::unsupported) {
      results[i].skipped = wrong.status().message();
      continue;
    }
    if (!wrong.ok())
      return Status(wrong.status().code(),
                    text("{}: {}", candidates[i].label, wrong.status().message()));
    results[i].wrong = *wrong;
    if (wrong->empty()) runners.emplace_back(&results[i], std::move(runner));
  }

  const auto beside_cotenant = [&](const std::function<Status()>& work) {
    return options.cotenant != nullptr ? options.cotenant->during(work) : work();
  };
  TG_TRY(beside_cotenant([&] { return time_rounds(runners, *workload, options); }));
  for (auto& [result, runner] : runners) {
    if (options.cotenant != nullptr) {
      // An adaptive candidate may have changed its plan, so check the result again.
      const Result<std::string> wrong =
          workload->check_result([&, &own = runner](const Operands& operands) {
            return beside_cotenant([&] { return own.run(operands); });
          });
      TG_TRY(wrong);
      result->wrong = *wrong;
      result->identity = runner.last_plan().identity();
    }
    if (result->wrong.empty()) result->ns = runner.median_ns();
  }
  return results;
}

}  // namespace tg::bench
