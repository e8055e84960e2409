#include "select/adapt/alternatives.h"

namespace tg::adapt {
namespace {

using Plans = std::vector<std::shared_ptr<const Plan>>;

void add_best_of_hopper(const Problem& problem, const Limits& limits, size_t count, Plans& plans) {
  for (const Choice& choice : solutions_of(**find_backend("hopper"), problem, limits)) {
    if (count-- == 0 || !suits_hopper(problem, *choice.plan)) return;
    plans.push_back(choice.plan);
  }
}

}  // namespace

Plans alternatives(const Original& original, const SmHint& hint) {
  const auto& [problem, plan, given, only_backend, pinned] = original;
  Limits limits = given;
  limits.hint = hint;
  if (limits.deterministic && !limits.uniform_order) {
    if (!plan->sums_in_order()) return {nullptr};
    limits.uniform_order = true;
  }
  const std::string_view wanted = only_backend.empty() ? limits.preferred : only_backend;
  if (!wanted.empty() && wanted != "hopper") return {nullptr};
  if (pinned || hint.sms == 0) {
    const Result<Choice> one = choose(problem, limits, "hopper");
    return {one.ok() ? one->plan : nullptr};
  }

  Plans plans;
  add_best_of_hopper(problem, limits, hint.bursts ? 3 : 8, plans);
  limits.hint = {};
  if (hint.bursts) add_best_of_hopper(problem, limits, 4, plans);
  if (plans.empty() || plan->workspace_bytes() <= limits.workspace_bytes) plans.emplace_back();
  return plans;
}

}  // namespace tg::adapt
