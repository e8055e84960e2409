// The most recent calls of a process, in a ring that is indexed by call number. A finding takes its
// last clean call and its sampled window from here.
//
// Writing takes no lock. A slot works like a seqlock: its number is 0 while open() fills it, and a
// reader that finds another number after reading discards what it read.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <set>
#include <string>
#include <vector>

#include "core/finding.h"
#include "core/shape_key.h"
#include "record/trend.h"

namespace tg {

class History {
 public:
  // The number of calls in a history file.
  static constexpr uint64_t kWrittenOut = 4096;

  // What is known of a call before it runs. Its strings must last as long as the process.
  struct Start {
    const char* routine;
    const char* kernel;
    Algorithm algorithm;
    ShapeKey key;
  };

  // `longest_window` is how many calls in a row sampling may leave out.
  explicit History(uint64_t longest_window);

  // It is inline, because it is much of the cost of a call that sampling leaves out.
  void open(uint64_t number, const Start& start, bool selected) {
    Slot& own = slot(number);
    own.number.store(0, std::memory_order_relaxed);
    put(own.start, start);
    put(own.end, End{.outcome = selected ? Outcome::unchecked : Outcome::left_out});
    own.number.store(number, std::memory_order_release);
  }
  void close(uint64_t number, const Verdict& verdict);
  // The same for a call that was checked and had no fault.
  void close_clean(uint64_t number, const Magnitudes& largest);

  // Returns the last call before this one that was checked and found clean, or 0.
  uint64_t last_clean_before(uint64_t number) const;
  // Returns the last call before this one that sampling selected. If the ring holds none, it
  // returns the latest call that the ring no longer holds.
  uint64_t last_selected_before(uint64_t number) const;
  // Counts the calls in (after, last] that the ring still holds, by problem and kernel.
  std::vector<WindowEntry> window(uint64_t after, uint64_t last) const;
  // Returns whether the ring holds a clean call of each of these problems in (after, before). They
  // are given by their keys' hashes.
  bool ran_clean(std::set<uint64_t> problems, uint64_t after, uint64_t before) const;
  // Returns the clean calls among those that a history file would have before this one.
  std::vector<CallMagnitude> magnitudes_before(uint64_t number) const;
  // Returns a history file that ends with call `last`. docs/formats.md describes the columns.
  std::string csv(uint64_t last) const;

 private:
  enum class Outcome : uint8_t { left_out, unchecked, clean, faulty };
  struct End {
    // The largest magnitude in each matrix, as the upper half of a double. A float would not have
    // the range.
    uint32_t a, b, d;
    Outcome outcome;
    Kind kind;
    std::array<char, 2> padding;
  };

  // A struct is stored as atomic words, so that reading it while it is written is no data race.
  template <typename T>
  using Words = std::array<std::atomic<uint64_t>, sizeof(T) / sizeof(uint64_t)>;
  struct Slot {
    std::atomic<uint64_t> number;
    Words<Start> start;
    Words<End> end;
  };

  template <typename T>
  static void put(Words<T>& to, const T& value) {
    const auto words = std::bit_cast<std::array<uint64_t, sizeof(T) / sizeof(uint64_t)>>(value);
#pragma GCC unroll 8
    for (size_t i = 0; i < words.size(); ++i) to[i].store(words[i], std::memory_order_release);
  }

  void put_end(uint64_t number, const Magnitudes& largest, Outcome outcome, Kind kind);
  bool read(uint64_t number, Start& start, End& end) const;
  Slot& slot(uint64_t number) const { return slots_[number & mask_]; }

  mutable std::vector<Slot> slots_;
  uint64_t mask_ = slots_.size() - 1;
  std::atomic<uint64_t> last_clean_ = 0;
};

// Returns the clean calls of a history file, and passes over the rows that it cannot read.
std::vector<CallMagnitude> magnitudes_in_history(std::string_view csv);

}  // namespace tg
