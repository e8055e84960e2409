// Reads the problems that the options of `bench` and `tune` name.
#pragma once

#include "bench/bench_flags.h"
#include "cli/commands.h"

namespace tg::cli {

Result<std::vector<bench::Case>> read_cases(const CaseOptions& options);

}  // namespace tg::cli
