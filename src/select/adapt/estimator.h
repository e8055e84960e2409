// Decides when a stream probes, and turns its readings into a hint.
//
// A reading is the number of free SMs that one probe counted. A reading of the whole GPU clears the
// hint at once. Otherwise the hint moves only when a whole window of readings agrees, so that one
// odd reading does not cause replanning. Nothing here calls the GPU. docs/sharing.md has the rules.
#pragma once

#include <cstdint>
#include <deque>
#include <span>

namespace tg::adapt {

// An epoch is the number of a probe. It skips 0, which marks a slot that was never written.
constexpr uint32_t next_epoch(uint32_t epoch) { return epoch == UINT32_MAX ? 1 : epoch + 1; }
// Epochs are compared modulo 2^32, so the slots must be cleared before a very old mark can look
// new.
constexpr bool clears_slots(uint32_t epoch) { return epoch % (1U << 30) == 1; }

// Returns how many slots hold this epoch or a newer one. The GPU may be writing them meanwhile.
int count_marks(std::span<uint32_t> slots, uint32_t epoch);

class Estimator {
 public:
  struct Rules {
    int sm_count = 0;
    // A probe falls due once in this many launches.
    int64_t probe_every = 8;
    // How many readings must agree before the hint moves.
    int64_t window = 3;
  };

  explicit Estimator(const Rules& rules) : rules_(rules) {}

  // Counts a launch, and returns whether it should probe. A `tiny` launch never does. Call
  // recorded() once the probe has been enqueued.
  bool launch(bool tiny);
  // Makes a probe due before its interval has ended.
  void hurry() { due_ = due_ || !pending_; }
  void recorded();
  // Takes the reading of the pending probe, which is 0 if the probe failed.
  void read(int sms);

  bool pending() const { return pending_; }
  // The number of SMs to plan for, or 0 for the whole GPU.
  int hint() const { return hint_; }
  // If a cotenant keeps coming and going, returns the lowest recent reading, and otherwise 0.
  int bursts() const { return bursts_; }

 private:
  void clear();
  void look_for_bursts(int sms);

  Rules rules_;
  int64_t launches_ = 0;
  bool due_ = false;
  bool pending_ = false;
  // The intervals in a row in which no launch could carry the probe that was due.
  int misses_ = 0;
  int hint_ = 0;
  std::deque<int> window_;
  int bursts_ = 0;
  // A longer run of readings than `window_`, in which bursts are looked for.
  std::deque<int> recent_;
};

}  // namespace tg::adapt
