// Draws conclusions from all the processes of a run together: on which rank a NaN began, which
// ranks are missing, and whether the wrong results all come from one host or GPU.
#pragma once

#include <optional>

#include "record/report.h"

namespace tg {

struct NanSource {
  const ReportedFinding* first;  // The finding that is most likely the source.
  bool certain;
  std::string why;
};

// The only host that gave wrong results. If `device` is set, only that GPU of the host did.
struct BlamedHardware {
  std::string host;
  std::string device;
};

// Returns whether the call produced the bad value itself, rather than receiving it in an input.
bool made_the_value(const Finding& finding);

// Returns a text such as "ranks 0-1, 3", of bounded length. The ranks must be sorted.
std::string ranks_text(const std::vector<int>& ranks);

// nan_source() and hardware_to_blame() return nothing for a run of one rank.
std::optional<NanSource> nan_source(const Report& report);
std::optional<BlamedHardware> hardware_to_blame(const Report& report);
std::vector<int> missing_ranks(const Report& report);

// Returns a line for each of those three conclusions that applies, each preceded by a newline.
std::string job_text(const Report& report);
// Likewise returns a line for each pair of layers between which a NaN appeared, with the ranks that
// saw it there.
std::string layers_text(const Report& report);

}  // namespace tg
