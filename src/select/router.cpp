#include "select/router.h"

#include "core/outline.h"
#include "select/choose.h"

namespace tg {

std::atomic<const Router::Decision*>& Router::place_of(const Request& request,
                                                       const Decision*& found) {
  const Problem& p = request.problem;
  for (size_t index = Outline::of(p).hash();; ++index) {
    std::atomic<const Decision*>& place = table_[index % table_.size()];
    found = place.load(std::memory_order_acquire);
    if (found == nullptr ||
        (found->problem == p && found->sm_count_target == request.sm_count_target &&
         found->leaning == request.leaning))
      return place;
  }
}

Limits Router::limits_for(int sm_count_target, const Leaning& leaning) const {
  Limits limits = limits_;
  limits.sm_count_target = sm_count_target;
  leaning.apply_to(limits);
  return limits;
}

const Candidate& Router::Decision::answer() const {
  static const Candidate& none = *new Candidate{.pinned = true};
  return barred.load(std::memory_order_relaxed) ? none : choice;
}

const Candidate& Router::route(const Request& request) {
  // NOLINTNEXTLINE(misc-misplaced-const)
  const auto& [problem, sm_count_target, native, stream, leaning] = request;
  const Decision* found = nullptr;
  place_of(request, found);
  if (found != nullptr) return found->answer();

  const std::lock_guard lock(deciding_);
  std::atomic<const Decision*>& place = place_of(request, found);
  if (found != nullptr) return found->answer();
  const Limits limits = limits_for(sm_count_target, leaning);
  const Choice rule = instead_of_vendor(problem, limits);
  const bool postponed =
      tuning_.measures() && problem.memory == Memory::device && is_capturing(stream);
  Candidate choice = tuning_.improve({problem, limits, native, !postponed}, candidate_of(rule));
  if (postponed || kept_.size() == kMostKept) {
    // Never destroyed, since a call may come from a later destructor.
    static thread_local auto* passing = new Candidate;
    return *passing = std::move(choice);
  }
  Decision& decision = kept_.emplace_back();
  decision.problem = problem;
  decision.sm_count_target = sm_count_target;
  decision.leaning = leaning;
  decision.choice = std::move(choice);
  place.store(&decision, std::memory_order_release);
  return decision.answer();
}

void Router::bar(const Plan* plan) {
  const std::lock_guard lock(deciding_);
  for (Decision& decision : kept_) {
    if (decision.choice.plan.get() != plan || decision.barred.exchange(true)) continue;
    const Limits limits = limits_for(decision.sm_count_target, decision.leaning);
    tuning_.bar(TuningKey::of(decision.problem, limits), decision.choice);
  }
}

}  // namespace tg
