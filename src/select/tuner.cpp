#include "select/tuner.h"

#include <algorithm>
#include <cmath>

#include "measure/workload.h"

namespace tg {
namespace {

constexpr int kRounds = 3;
constexpr double kLeastNoise = 0.02;
// One call says nothing of the noise, so it is taken to be large.
constexpr double kNoiseOfOneCall = 0.25;
// After one call, which may still be cold.
constexpr double kClearLoser = 2;

struct Racer {
  size_t index;
  double first_ns;
  std::vector<double> rounds;

  double ns() const { return rounds.empty() ? first_ns : rounds[rounds.size() / 2]; }
  double spread() const {
    return rounds.empty() ? kNoiseOfOneCall : (rounds.back() - rounds.front()) / ns();
  }
};

// What the budget leaves for each round, after the check and the first timing. On the host each
// timing starts with one more call, to warm up.
int calls_in_a_round(const TuningBudget& budget, double ns) {
  const double affordable = std::min<double>(budget.calls, 1e6 * budget.milliseconds / ns);
  return static_cast<int>((affordable - 3) / kRounds) - 1;
}

}  // namespace

Result<Tuned> tune(measure::Machine& machine, const Problem& problem,
                   const std::vector<Candidate>& candidates, const TuningBudget& budget) {
  const Result<measure::Workload> workload = measure::Workload::create(machine, problem);
  TG_TRY(workload);
  size_t workspace_bytes = 0;
  for (const Candidate& candidate : candidates)
    workspace_bytes = std::max(workspace_bytes, candidate.plan->workspace_bytes());
  const Result<measure::Buffer> workspace = machine.allocate(workspace_bytes);
  TG_TRY(workspace);
  const Queue queue{machine.stream(), workspace->get(), workspace_bytes};
  int turn = 0;
  const auto time = [&](size_t index, int calls) {
    return machine.time(
        calls, [&](int) { return candidates[index].plan->run(workload->operands(turn++), queue); });
  };

  Tuned tuned;
  std::vector<Racer> field;
  double least_ns = INFINITY;
  for (size_t index = 0; index < candidates.size(); ++index) {
    const Result<std::string> wrong = workload->judge(
        [&](const Operands& operands) { return candidates[index].plan->run(operands, queue); });
    if (!wrong.ok()) continue;
    if (!wrong->empty()) {
      tuned.wrong.emplace_back(index, *wrong);
      continue;
    }
    const Result<double> ns = time(index, 1);
    TG_TRY(ns);
    field.push_back({index, *ns, {}});
    least_ns = std::min(least_ns, *ns);
  }
  if (field.empty()) return unsupported("no backend gave a right result");
  std::erase_if(field, [&](const Racer& racer) {
    return racer.index != 0 && racer.first_ns > kClearLoser * least_ns;
  });

  const auto play_round = [&](Racer& racer, int calls) -> Status {
    const Result<double> ns = time(racer.index, calls);
    TG_TRY(ns);
    racer.rounds.insert(std::upper_bound(racer.rounds.begin(), racer.rounds.end(), *ns), *ns);
    return {};
  };
  for (size_t step = 0; step < kRounds * field.size(); ++step) {
    // The order rotates, since each heats the chip for the next.
    Racer& racer = field[(step + step / field.size()) % field.size()];
    if (const int calls = calls_in_a_round(budget, racer.first_ns); calls > 0)
      TG_TRY(play_round(racer, calls));
  }
  Racer* best = &*std::min_element(field.begin(), field.end(),
                                   [](const Racer& x, const Racer& y) { return x.ns() < y.ns(); });
  if (Racer& usual = field[0]; usual.index == 0) {
    tuned.default_ns = usual.ns();
    if (best->ns() > usual.ns() * (1 - std::max({kLeastNoise, usual.spread(), best->spread()})))
      best = &usual;
  }
  tuned.winner = best->index;
  tuned.ns = best->ns();
  return tuned;
}

}  // namespace tg
