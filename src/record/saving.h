// The time that --fast saved, and how that is known.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tg {

enum class SavingBasis : uint8_t { timed, kept, calibrated, predicted };

struct SavingBasisInfo {
  std::string_view name;     // Its key in `report --json`.
  std::string_view counter;  // It holds nanoseconds, in two's complement.
  // Each of these follows a time in the summary.
  std::string_view meaning;
  std::string_view meaning_of_loss;
};

inline constexpr std::array<SavingBasisInfo, 4> kSavingBases = {{
    {"timed", "saved_ns_timed", "from timing some of the program's calls in its own library",
     "lost in calls that the program's library was timed to run faster"},
    {"kept", "saved_ns_kept", "from an earlier run's timings of the program's library",
     "lost in calls that the program's library ran faster in an earlier run"},
    {"calibrated", "saved_ns_calibrated",
     "estimated from timing the program's library on a part of a call",
     "spent on timing the program's library on a part of a call"},
    {"predicted", "saved_ns_predicted",
     "predicted by the GPU's cost model or tuning results, and not measured in this run",
     "lost according to the GPU's cost model or tuning results, and not measured in this run"},
}};

struct Saving {
  SavingBasis basis = SavingBasis::timed;
  int64_t ns = 0;      // It is negative for a loss.
  uint64_t calls = 0;  // The routed calls that it accounts for.
};

}  // namespace tg
