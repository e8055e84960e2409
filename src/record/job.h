// What a run's processes say together: where a NaN began, who is missing, and what alone is wrong.
#pragma once

#include <optional>

#include "record/report.h"

namespace tg {

struct NanSource {
  const ReportedFinding* first;  // The likeliest.
  bool certain;
  std::string why;
};

// A host, or with `device` one of its GPUs.
struct Suspect {
  std::string host;
  std::string device;
};

// The first two are empty for a run of one rank.
std::optional<NanSource> nan_source(const Report& report);
std::optional<Suspect> suspect_hardware(const Report& report);
std::vector<int> missing_ranks(const Report& report);

// A line for each of those, each after a newline.
std::string job_text(const Report& report);
// The same for each place where a search of the layers met a NaN, with the ranks that met it there.
std::string layers_text(const Report& report);

}  // namespace tg
