// Runs the user's program transparently. Signals reach it, and its exit status reaches our parent,
// as if truegemm were not in between.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/status.h"

namespace tg::cli {

struct ChildExit {
  int start_error = 0;  // The errno, if the program could not be started.
  int wait_status = 0;
  bool job_failed = false;  // Whether the job was ended because `has_failed` said so.
};

// Those that are set are called ten times a second while the program runs.
struct ChildWatch {
  // Once it returns true, the program and all the processes that it has started are ended.
  std::function<bool()> has_failed;
  std::function<void()> tick;
};

// Runs the program until it ends, and forwards the signals that were sent only to this process.
// As with env, the command may start with assignments such as NAME=VALUE.
ChildExit run_child(const std::vector<std::string>& command, const ChildWatch& watch = {});

// Returns the program's exit status. If a signal killed the program, this raises the same signal.
int exit_like(const ChildExit& ending);

}  // namespace tg::cli
