// From counts of failures to a cause. Nothing here runs anything.
#pragma once

#include <deque>
#include <optional>
#include <span>

#include "diagnose/trial/experiment.h"

namespace tg::diagnose {

// The gravest comes last. Scripts read these names.
enum class Cause : uint8_t {
  clean,
  not_reproduced,
  bad_input,
  overflow,
  library_bug,
  threading_bug,
  hardware_suspect
};
inline constexpr std::array<std::string_view, 7> kCauseNames = {
    "clean",       "not_reproduced", "bad_input",       "overflow",
    "library_bug", "threading_bug",  "hardware_suspect"};

constexpr std::string_view name(Cause cause) { return kCauseNames[static_cast<size_t>(cause)]; }

// Only one that has been tried.
struct Workaround {
  std::string command;  // For a shell; empty if it is a change to the program.
  Variables variables;  // That the command exports.
  std::string advice;
  std::string trial;  // How it fared.
};

struct Conclusion {
  Subject subject;
  Cause cause = Cause::clean;
  std::string summary;
  std::vector<std::string> evidence;
  std::vector<std::string> unproven;
  std::vector<Workaround> workarounds;
  std::vector<std::string> notes;      // On the library's set-up, right or wrong.
  std::deque<Experiment> sweep;        // doctor's cells.
  std::deque<Experiment> experiments;  // They keep their places as more are added.
  std::optional<Experiment> smallest;  // That failed.
  std::string report;                  // The bug report's path.
};

// What `doctor` found.
struct Checkup {
  Cause cause() const;  // The gravest.

  std::vector<Conclusion> conclusions;
  std::vector<std::string> absent;  // What could not be tried, and why.
};

// What luck alone would give less often than this is believed.
inline constexpr double kChance = 1e-3;

// How many clean draws it takes, at this rate of failure, before chance explains them less often
// than `chance`.
int64_t draws_needed(int64_t failures, int64_t draws, double chance);

// The cores on which failures gather more than chance explains, from an experiment on each.
std::vector<int> suspect_cores(std::span<Experiment* const> pinned);

// "0-2,5", as taskset takes it.
std::string core_list(const std::vector<int>& cores);

// "A=1 B='x y'"
std::string assignments(const Variables& variables);

}  // namespace tg::diagnose
