// The first call at which two runs part, from their hashes.
#pragma once

#include <filesystem>
#include <optional>

#include "record/call_log.h"
#include "record/report.h"

namespace tg::diagnose {

enum class Parting : uint8_t { problem, inputs, output, length };
inline constexpr std::array<std::string_view, 4> kPartingNames = {"problem", "inputs", "output",
                                                                  "length"};

struct Divergence {
  Parting parting;
  int64_t call;
  std::array<LoggedCall, 2> calls;  // One that a run never made has the number 0.
  int64_t last_equal_call = 0;
  int rank = 0;

  // Those of A, B and the other inputs that differ.
  std::vector<std::string> operands() const;
};

struct RunDiff {
  std::optional<Divergence> first;
  int64_t equal_calls = 0;     // Before each process's own first difference.
  int64_t unhashed_calls = 0;  // Among those.
  bool threaded = false;       // Several threads made calls, so their order may vary.
  std::vector<std::string> warnings;
};

Result<RunDiff> diff_runs(const std::array<std::filesystem::path, 2>& runs);

// What it shows, and then each setting that would help.
std::string divergence_text(const Divergence& divergence);
std::vector<std::string> remedies(const Divergence& divergence);

}  // namespace tg::diagnose
