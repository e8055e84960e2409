// The logic of `diff`. It finds the first call at which two runs diverge, by comparing the hashes
// of their calls' operands. Processes are paired by rank, and within a rank by the order in which
// they started.
#pragma once

#include <filesystem>
#include <optional>

#include "record/call_log.h"
#include "record/report.h"

namespace tg::diagnose {

// What differs: the call's problem, its inputs, only its output, or the number of calls in the
// runs.
enum class DivergenceKind : uint8_t { problem, inputs, output, length };
inline constexpr std::array<std::string_view, 4> kDivergenceKindNames = {"problem", "inputs",
                                                                         "output", "length"};

struct Divergence {
  DivergenceKind kind;
  int64_t call;
  // The call in each run. If a run never made it, its number is 0.
  std::array<LoggedCall, 2> calls;
  int64_t last_equal_call = 0;
  int rank = 0;
  bool uses_pytorch = false;

  // Returns the names of the inputs that differ.
  std::vector<std::string> operands() const;
};

struct RunDiff {
  std::optional<Divergence> first;
  // The number of matching calls before each process's first difference.
  int64_t equal_calls = 0;
  // The number of calls before that point which lack a hash in either run.
  int64_t unhashed_calls = 0;
  bool threaded = false;  // Several threads made calls at once, so their order may vary.
  std::vector<std::string> warnings;
};

Result<RunDiff> diff_runs(const std::array<std::filesystem::path, 2>& runs);

// Describes the divergence for the user.
std::string divergence_text(const Divergence& divergence);
// Returns the settings that could make the runs agree.
std::vector<std::string> remedies(const Divergence& divergence);

}  // namespace tg::diagnose
