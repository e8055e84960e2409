#include "bench/contest.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "check/gpu/check.h"
#include "measure/workload.h"
#include "select/choose.h"

namespace tg::bench {
namespace {

// Within the driver's launch queue, for a call of up to seven kernels.
constexpr int kMostDeviceLaunches = 128;
constexpr int kMostHostLaunches = 1'000'000;

struct Modifier {
  std::string_view name;
  bool Entrant::*field;
};

constexpr Modifier kModifiers[] = {{"scan", &Entrant::scan},
                                   {"verify", &Entrant::verify},
                                   {"uniform", &Entrant::uniform},
                                   {"dynamic", &Entrant::dynamic},
                                   {"scratch", &Entrant::scratch}};

class Runner {
 public:
  Runner(Machine& machine, const Problem& problem, std::shared_ptr<const Plan> plan,
         const Queue& queue)
      : machine_(machine), problem_(problem), plan_(std::move(plan)), queue_(queue) {}

  Status add_checks(CheckLevel level) {
    if (machine_.gpu() == nullptr) return invalid("+scan and +verify are for GPU backends");
    static const auto& scanner = *new auto(GpuScanner::create(*machine_.gpu(), {}));
    TG_TRY(scanner);
    scanner_ = scanner->get();
    level_ = level;
    return {};
  }

  Status run(const Operands& operands) const {
    if (scanner_ == nullptr) return plan_->run(operands, queue_);
    // Every launch reports to the same slot, which nobody reads.
    static uint64_t calls = 0;
    const Gemm gemm{problem_, operands};
    const GpuCheck check(*scanner_, {.index = 0, .lane = {0, capture_id(queue_.stream)}}, gemm,
                         *plan_, queue_, {.level = level_, .seed = random_bits(0, calls++)});
    TG_TRY(check.before_call());
    TG_TRY(plan_->run(operands, check.queue()));
    return check.after_call();
  }

  // The first round only finds how many launches fill the time.
  Status play_round(const Workload& workload, int& turn, double round_ms) {
    const int first = std::exchange(turn, (turn + launches_) % kMostHostLaunches);
    const Result<double> ns =
        machine_.time(launches_, [&](int i) { return run(workload.operands(first + i)); });
    TG_TRY(ns);
    times_.push_back(*ns);
    const double most = machine_.gpu() != nullptr ? kMostDeviceLaunches : kMostHostLaunches;
    launches_ = static_cast<int>(std::clamp(std::ceil(1e6 * round_ms / *ns), 1.0, most));
    return {};
  }

  double median_ns() {
    std::sort(times_.begin() + 1, times_.end());
    return times_[1 + (times_.size() - 1) / 2];
  }

 private:
  Machine& machine_;
  const Problem& problem_;
  std::shared_ptr<const Plan> plan_;
  Queue queue_;
  GpuScanner* scanner_ = nullptr;
  CheckLevel level_ = CheckLevel::off;
  int launches_ = 2;
  std::vector<double> times_;
};

Result<Choice> prepare(const Machine& machine, const Problem& problem, const Entrant& entrant,
                       const Rules& rules) {
  Limits limits = rules.limits;
  limits.gpu = machine.gpu();
  if (entrant.scratch) limits.workspace_bytes = rules.scratch_bytes;
  limits.uniform_order = entrant.uniform;
  limits.dynamic = entrant.dynamic;
  limits.checked = entrant.scan || entrant.verify;
  limits.solution = entrant.solution;
  if (entrant.backend != nullptr) return choose(problem, limits, entrant.backend->name);
  return rules.tuning.choose_for({problem, limits});
}

}  // namespace

Result<std::vector<Entrant>> parse_entrant(const std::string& label) {
  const std::vector<std::string> parts = split(label, '+');
  const std::vector<std::string> name = split(parts[0], ':');
  Entrant entrant{.label = label};
  if (parts[0] != "auto") {
    const Result<const Backend*> backend = find_backend(name[0]);
    TG_TRY(backend);
    entrant.backend = *backend;
  }
  for (size_t i = 1; i < parts.size(); ++i) {
    const auto* modifier = std::find_if(std::begin(kModifiers), std::end(kModifiers),
                                        [&](const Modifier& row) { return row.name == parts[i]; });
    if (modifier == std::end(kModifiers))
      return invalid("'{}' is not one of {}", parts[i], names_in(kModifiers));
    entrant.*modifier->field = true;
  }
  if (name.size() == 1 || entrant.backend == nullptr) return std::vector{entrant};

  std::vector<Entrant> entrants;
  for (int solution = 0; solution < entrant.backend->solutions && name.size() == 2; ++solution) {
    if (name[1] != "all" && parse_integer(name[1]) != solution) continue;
    entrant.solution = solution;
    entrant.label = text("{}:{}{}", name[0], solution, label.substr(parts[0].size()));
    entrants.push_back(entrant);
  }
  if (!entrants.empty()) return entrants;
  return invalid("'{}' needs a solution from 0 to {}, or all", label,
                 entrant.backend->solutions - 1);
}

Result<std::vector<Score>> run_contest(Machine& machine, const Problem& problem,
                                       const std::vector<Entrant>& entrants, const Rules& rules) {
  const Result<Workload> workload = Workload::create(machine, problem);
  TG_TRY(workload);
  const size_t workspace_bytes =
      machine.gpu() != nullptr ? std::max(rules.limits.workspace_bytes, rules.scratch_bytes) : 0;
  const Result<Buffer> workspace = machine.allocate(workspace_bytes);
  TG_TRY(workspace);

  std::vector<Score> scores(entrants.size());
  std::vector<std::pair<Score*, Runner>> field;
  for (size_t i = 0; i < entrants.size(); ++i) {
    const Result<Choice> choice = prepare(machine, problem, entrants[i], rules);
    scores[i].skipped = choice.status().message();
    if (!choice.ok()) continue;
    scores[i].identity = choice->plan->identity();
    scores[i].predicted_ns = choice->plan->predicted_ns();
    Runner runner(machine, problem, choice->plan,
                  {machine.stream(), workspace->get(), choice->plan->workspace_bytes()});
    if (entrants[i].scan || entrants[i].verify)
      TG_TRY(runner.add_checks(entrants[i].verify ? CheckLevel::verify : CheckLevel::scan));
    const Result<std::string> wrong =
        workload->judge([&](const Operands& operands) { return runner.run(operands); });
    if (wrong.status().code() == Code::unsupported) {
      scores[i].skipped = wrong.status().message();
      continue;
    }
    if (!wrong.ok())
      return Status(wrong.status().code(),
                    text("{}: {}", entrants[i].label, wrong.status().message()));
    scores[i].wrong = *wrong;
    if (wrong->empty()) field.emplace_back(&scores[i], std::move(runner));
  }

  int turn = 0;
  for (int round = 0; round <= rules.rounds; ++round) {
    // The order rotates, since each entrant heats the chip for the next.
    for (size_t i = 0; i < field.size(); ++i) {
      TG_TRY(field[(i + round) % field.size()].second.play_round(*workload, turn, rules.round_ms));
    }
  }
  for (auto& [score, runner] : field) score->ns = runner.median_ns();
  return scores;
}

}  // namespace tg::bench
