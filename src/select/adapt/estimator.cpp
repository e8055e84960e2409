#include "select/adapt/estimator.h"

#include <algorithm>
#include <atomic>

namespace tg::adapt {

int count_marks(std::span<uint32_t> slots, uint32_t epoch) {
  return static_cast<int>(std::ranges::count_if(slots, [epoch](uint32_t& slot) {
    const uint32_t mark = std::atomic_ref(slot).load(std::memory_order_relaxed);
    return mark != 0 && static_cast<int32_t>(mark - epoch) >= 0;
  }));
}

bool Estimator::launch(bool tiny) {
  if (launches_++ % rules_.probe_every == 0) {
    // If no launch was large enough to carry a probe for two intervals, the estimate is dropped.
    if (due_ && !pending_ && ++misses_ == 2) clear();
    due_ = true;
  }
  return due_ && !pending_ && !tiny;
}

void Estimator::recorded() {
  due_ = false;
  pending_ = true;
  misses_ = 0;
}

void Estimator::clear() {
  hint_ = bursts_ = 0;
  window_.clear();
  recent_.clear();
}

void Estimator::read(int sms) {
  pending_ = false;
  if (sms == 0) return;
  look_for_bursts(sms);
  if (sms >= rules_.sm_count) {
    hint_ = 0;
    return window_.clear();
  }
  window_.push_back(sms);
  if (std::ssize(window_) > rules_.window) window_.pop_front();
  if (std::ssize(window_) < rules_.window) return;
  const auto [least, most] = std::ranges::minmax(window_);
  const int now = hint_ != 0 ? hint_ : rules_.sm_count;
  if (most < now || least > now) hint_ = least;
}

void Estimator::look_for_bursts(int sms) {
  constexpr size_t kRecent = 24;
  // A cotenant that comes and goes only once makes two changes, and is no burst.
  constexpr int kFewestChanges = 3;
  // The hint can follow a cotenant that stays, or stays away, for this many readings.
  constexpr int kLongRun = 6;
  const auto is_free = [&](int reading) { return reading >= rules_.sm_count; };
  recent_.push_back(sms);
  if (recent_.size() > kRecent) recent_.pop_front();
  int changes = 0;
  int run = 1;
  for (size_t i = 1; i < recent_.size(); ++i) {
    const bool has_changed = is_free(recent_[i]) != is_free(recent_[i - 1]);
    run = has_changed ? 1 : run + 1;
    changes = run >= kLongRun ? 0 : changes + (has_changed ? 1 : 0);
  }
  bursts_ = changes >= kFewestChanges ? std::ranges::min(recent_) : 0;
}

}  // namespace tg::adapt
