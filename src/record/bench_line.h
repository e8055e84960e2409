// A call in the words of hipBLASLt's log. D is column-major in them.
#pragma once

#include <string>
#include <string_view>

#include "core/problem.h"

namespace tg {

// The same for a kernel in every run.
uint32_t solution_index(std::string_view kernel);

// The flags of a bench command that replays the call, each with a space before it.
std::string bench_flags(const Gemm& gemm, uint32_t solution);

// The fields of a profile line, up to the solution.
std::string profile_fields(const Gemm& gemm);

}  // namespace tg
