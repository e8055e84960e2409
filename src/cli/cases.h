// What `bench` and `tune` share: the problems that their options name.
#pragma once

#include "bench/case.h"
#include "cli/commands.h"

namespace tg::cli {

Result<std::vector<bench::Case>> read_cases(const CaseOptions& options);

}  // namespace tg::cli
