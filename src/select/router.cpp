#include "select/router.h"

#include "core/random.h"
#include "select/choose.h"

namespace tg {

size_t Router::Hash::operator()(const Key& key) const {
  const Problem& p = key.problem;
  uint64_t hash = 0;
  for (const int64_t field :
       {p.m, p.n, p.k, p.batch, p.a.col_stride, p.b.col_stride, p.d.col_stride}) {
    hash = random_bits(hash, field);
  }
  return hash;
}

std::shared_ptr<const Plan> Router::route(const Problem& problem, int sm_count_target) {
  // Deciding again takes microseconds, so a program with endless shapes just starts afresh.
  constexpr size_t kMostRemembered = 4096;
  if (!may_beat_vendor(problem, limits_)) return nullptr;
  const std::lock_guard lock(mutex_);
  if (decided_.size() == kMostRemembered) decided_.clear();
  const auto [entry, is_new] = decided_.try_emplace({problem, sm_count_target});
  if (is_new) {
    Limits limits = limits_;
    limits.sm_count_target = sm_count_target;
    entry->second = faster_than_vendor(problem, limits);
  }
  return entry->second;
}

}  // namespace tg
