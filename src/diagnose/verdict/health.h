// A node's health check: a few products of every type, on every core and on every GPU.
//
// Unlike doctor's sweep it looks for no cause, and it has a hard limit on its time. Our own kernels
// always run, so that the check needs no library on the node.
#pragma once

#include "diagnose/trial/installed.h"

namespace tg::diagnose {

// The values are the exit statuses that node-problem-detector expects.
enum class Health : uint8_t { good, bad, unknown };
inline constexpr std::array<std::string_view, 3> kHealthNames = {"good", "bad", "unknown"};

struct TestedSubject {
  Subject subject;
  TrialStats stats;
};

struct HealthResult {
  Health health = Health::unknown;
  std::string reason;  // One line.
  std::vector<TestedSubject> tested;
};

// Returns within `seconds`, whatever hangs. Threads may then still be running, so the caller must
// end the process with _exit().
HealthResult check_health(const LibraryOptions& options, double seconds, double call_timeout);

}  // namespace tg::diagnose
