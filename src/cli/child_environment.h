// Sets this process's environment variables, so that truegemm intercepts the calls of the programs
// that it starts.
#pragma once

#include <filesystem>

#include "core/settings.h"

namespace tg::cli {

void set_variable(const std::string& name, const std::string& value);

// Adds the preload library to LD_PRELOAD. With --layers or --ops, it also adds the startup hook to
// PYTHONPATH.
Status add_preload();

// Creates the folder of the run that `settings` names, and tells the programs to log there. If this
// fails they can still run, and each of their processes prints its own summary.
Result<std::filesystem::path> begin_run(const Settings& settings,
                                        const std::vector<std::string>& command);

}  // namespace tg::cli
