// Running the user's program so that nobody can tell that we stand between it and its parent.
#pragma once

#include <string>
#include <vector>

#include "core/status.h"

namespace tg::cli {

struct Ending {
  int start_error = 0;  // An errno, if it never started.
  int wait_status = 0;
};

// Passes on the signals that are sent to us alone, until the program ends.
Ending run_child(const std::vector<std::string>& command);

// Returns its exit status, or dies of the signal that it died of.
int end_like(const Ending& ending);

}  // namespace tg::cli
