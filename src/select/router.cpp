#include "select/router.h"

#include "select/choose.h"

namespace tg {

std::atomic<const Router::Decision*>& Router::place_of(const Problem& p, int sm_count_target,
                                                       const Decision*& found) {
  uint64_t hash = 0;
  for (const int64_t field :
       {p.m, p.n, p.k, p.batch, p.a.col_stride + 3 * p.b.col_stride + 5 * p.d.col_stride}) {
    hash = (hash + field) * 0x9e3779b97f4a7c15U;
  }
  for (size_t index = hash >> 40;; ++index) {
    std::atomic<const Decision*>& place = table_[index % table_.size()];
    found = place.load(std::memory_order_acquire);
    if (found == nullptr || (found->problem == p && found->sm_count_target == sm_count_target))
      return place;
  }
}

const std::shared_ptr<const Plan>& Router::route(const Problem& problem, int sm_count_target) {
  const Decision* found = nullptr;
  place_of(problem, sm_count_target, found);
  if (found != nullptr) return found->plan;

  const std::lock_guard lock(deciding_);
  std::atomic<const Decision*>& place = place_of(problem, sm_count_target, found);
  if (found != nullptr) return found->plan;
  Limits limits = limits_;
  limits.sm_count_target = sm_count_target;
  Decision decision{problem, sm_count_target, faster_than_vendor(problem, limits)};
  if (kept_.size() == kMostKept) {
    // Never destroyed, since a call may come from a later destructor.
    static thread_local auto* passing = new std::shared_ptr<const Plan>;
    return *passing = std::move(decision.plan);
  }
  place.store(&kept_.emplace_back(std::move(decision)), std::memory_order_release);
  return kept_.back().plan;
}

}  // namespace tg
