// The commands that judge a library or a result.
#pragma once

#include "cli/commands.h"

namespace tg::cli {

struct DoctorOptions {
  bool reach = false;
  std::string out;
  std::vector<std::string> command;  // The interpreter.
};
Outcome doctor(const DoctorOptions& options);

}  // namespace tg::cli
