// A process's counters. They live in a mapped file, so they are exact however the process ends.
// docs/formats.md gives the layout.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "core/finding.h"
#include "core/status.h"
#include "platform/sole_thread.h"
#include "record/blind_spots.h"
#include "record/saving.h"

namespace tg {

// The counters by name, so that a reader also keeps those that it does not know.
using Totals = std::map<std::string, uint64_t, std::less<>>;

enum class Counter : uint8_t {
  calls,
  routed,
  graph_replays,
  cleared,
  repaired,
  recovered_episodes,
  recovered_calls,
  failed,
  // These two cover the calls that were understood and were meant to be checked.
  checked_kiloflops,
  unchecked_kiloflops,
  compared_calls,  // The routed calls whose saving is known.
  fast_run_ns,     // How long the process has run, if it has --fast.
  // These two are as of the last time that the profile was saved.
  seen_ns,  // The time in the calls.
  run_ns,
  gpu_processes,  // It is 1 if the process has loaded CUDA's driver.
  suppressed,
  // These are not sums. They describe the process, if that has changed since its log began.
  late_rank,
  late_ranks,
  only_gpu,  // See Recorder::note_gpu().
  with_ops,  // It is 1 if the process runs under --ops.
  // The rest are for --ops. The first counts all operators, and the next three some of those.
  operators_scanned,
  operators_verified,
  operators_repeated,
  operators_unjudged,
  left_to_operators  // The calls whose NaN or Inf is no finding, because --ops follows it.
};
inline constexpr std::array<std::string_view, 25> kCounterNames = {"calls",
                                                                   "routed",
                                                                   "graph_replays",
                                                                   "cleared",
                                                                   "repaired",
                                                                   "recovered_episodes",
                                                                   "recovered_calls",
                                                                   "failed",
                                                                   "checked_kiloflops",
                                                                   "unchecked_kiloflops",
                                                                   "compared_calls",
                                                                   "fast_run_ns",
                                                                   "seen_ns",
                                                                   "run_ns",
                                                                   "gpu_processes",
                                                                   "suppressed",
                                                                   "late_rank",
                                                                   "late_ranks",
                                                                   "only_gpu",
                                                                   "with_ops",
                                                                   "operators_scanned",
                                                                   "operators_verified",
                                                                   "operators_repeated",
                                                                   "operators_unjudged",
                                                                   "left_to_operators"};

// Counter::only_gpu holds a PCI address such as "0000:3B:00.0" as the number 0x100003B000.
inline constexpr uint64_t kSeveralGpus = 1;
uint64_t packed_gpu_address(std::string_view address);
// Returns an empty address for a process that used no GPU, or several.
std::string unpacked_gpu_address(uint64_t packed);

class Counts {
 public:
  Counts();
  Counts(const Counts&) = delete;
  Counts& operator=(const Counts&) = delete;

  // Moves the counters into a file. Call it before anything is counted. If it fails, they stay in
  // memory.
  Status keep_in(const std::string& path);

  // Each returns the new count.
  uint64_t add(Counter counter, uint64_t amount = 1) {
    return add_at(static_cast<size_t>(counter), amount);
  }
  uint64_t add(Kind kind, uint64_t amount = 1) {
    return add_at(kFirstKind + static_cast<size_t>(kind), amount);
  }
  uint64_t add(Coverage coverage) {
    return add_at(kFirstCoverage + static_cast<size_t>(coverage), 1);
  }
  // Counts a whole call in one step, when checks are off. Returns its number.
  uint64_t add_call_without_checks(bool routed) {
    return adder_.count([&](auto add) {
      const uint64_t number = add(at(static_cast<size_t>(Counter::calls)), 1);
      add(at(kFirstCoverage + static_cast<size_t>(Coverage::checks_off)), 1);
      if (routed) add(at(static_cast<size_t>(Counter::routed)), 1);
      return number;
    });
  }
  void add(const Saving& saving) {
    if (saving.ns != 0) add_at(kFirstSaving + static_cast<size_t>(saving.basis), saving.ns);
    if (saving.calls != 0) add(Counter::compared_calls, saving.calls);
  }

  uint64_t get(Counter counter) const { return at(static_cast<size_t>(counter)).load(); }
  void set(Counter counter, uint64_t value) {
    at(static_cast<size_t>(counter)).store(value, std::memory_order_relaxed);
  }

  // `index` is the blind spot's position in kBlindSpots.
  void set_blind_spot(size_t index, bool applies) {
    at(kFirstBlindSpot + index).store(applies ? 1 : 0, std::memory_order_relaxed);
  }

  // Counts findings that are not listed, under the call of a listed one that they are like. It does
  // nothing once too many calls have such a count. Only one thread at a time may call it.
  void add_repeats(uint64_t call, uint64_t repeats);
  // Takes those counts out of a process's totals, and returns them by call.
  static std::map<uint64_t, uint64_t> take_repeats(Totals& totals);

  Totals totals() const;

  static Result<Totals> parse(std::string_view bytes);

 private:
  static constexpr size_t kFirstKind = kCounterNames.size();
  static constexpr size_t kFirstCoverage = kFirstKind + kKindNames.size();
  static constexpr size_t kFirstBlindSpot = kFirstCoverage + kCoverage.size();
  static constexpr size_t kFirstSaving = kFirstBlindSpot + kBlindSpots.size();
  static constexpr size_t kFirstRepeat = kFirstSaving + kSavingBases.size();
  static constexpr size_t kRepeatEntries = 64;  // Each gets its name when it is first used.

  // Each entry is as large as a cache line.
  struct Entry {
    std::array<char, 56> name;
    uint64_t value;
  };
  using Image = std::array<Entry, 1 + kFirstRepeat + kRepeatEntries>;

  std::atomic_ref<uint64_t> at(size_t index) const {
    return std::atomic_ref((*image_)[1 + index].value);
  }
  uint64_t add_at(size_t index, uint64_t amount) {
    return adder_.count([&](auto add) { return add(at(index), amount); });
  }

  Image in_memory_{};
  Image* image_ = &in_memory_;
  SoleThread adder_;
};

}  // namespace tg
