// When one stream probes, and what its readings say. Pure; docs/sharing.md has the rules.
#pragma once

#include <cstdint>
#include <deque>
#include <span>

namespace tg::adapt {

// 0 means that a slot was never written, so it is no epoch.
constexpr uint32_t next_epoch(uint32_t epoch) { return epoch == UINT32_MAX ? 1 : epoch + 1; }
// Before a slot that nothing reaches could look newer than the epoch.
constexpr bool clears_slots(uint32_t epoch) { return epoch % (1U << 30) == 1; }

// How many hold this epoch or a newer one. The GPU may be writing them.
int count_marks(std::span<uint32_t> slots, uint32_t epoch);

class Estimator {
 public:
  struct Rules {
    int sm_count = 0;
    int64_t probe_every = 8;
    int64_t window = 3;
  };

  explicit Estimator(const Rules& rules) : rules_(rules) {}

  // Returns whether this launch should probe. If that goes well, call recorded().
  bool launch(bool tiny);
  void recorded();
  // Of the pending probe.
  void read(int sms);

  bool pending() const { return pending_; }
  // 0 is the whole GPU.
  int hint() const { return hint_; }
  // If SMs keep coming and going, the fewest that were free of late; otherwise 0.
  int bursts() const { return bursts_; }

 private:
  void clear();
  void look_for_bursts(int sms);

  Rules rules_;
  int64_t launches_ = 0;
  bool due_ = false;
  bool pending_ = false;
  int misses_ = 0;
  int hint_ = 0;
  std::deque<int> window_;
  int bursts_ = 0;
  std::deque<int> recent_;
};

}  // namespace tg::adapt
