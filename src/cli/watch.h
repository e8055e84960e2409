// Setting up this process's environment, so that the programs that it starts are watched.
#pragma once

#include <filesystem>

#include "core/settings.h"

namespace tg::cli {

void set_variable(const std::string& name, const std::string& value);

// With what --layers needs, if that is set.
Status add_preload();

// Makes the folder of the run that `settings` name, and points the programs to it. On failure they
// still run, and each of their processes gives its own summary.
Result<std::filesystem::path> begin_run(const Settings& settings,
                                        const std::vector<std::string>& command);

}  // namespace tg::cli
