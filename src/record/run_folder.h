// A run's folder on disk: making it, and reading it back whether or not the run has finished.
#pragma once

#include <filesystem>

#include "record/report.h"

namespace tg {

inline constexpr const char* kLogSuffix = ".jsonl";
// A log of the findings that may yet recover.
inline constexpr const char* kOpenSuffix = ".open";
// A bench line for each problem.
inline constexpr const char* kProblemsSuffix = ".problems";
inline constexpr std::string_view kProblemsHeader = "# truegemm problems, format 1";
inline constexpr const char* kCountsSuffix = ".counts";

// The date, the time and this process's id.
std::string new_run_id();

// Makes OUT/RUN_ID, unless another process of the run has. Returns its absolute path.
Result<std::filesystem::path> make_run_folder(const std::string& out, const std::string& run_id,
                                              const std::vector<std::string>& command);

// `folder` itself if it is a run, or else the run in it that started last.
Result<std::filesystem::path> find_run(const std::filesystem::path& folder);

Result<Report> read_run(const std::filesystem::path& folder);

// The bench lines of all its processes.
Result<std::string> read_problems(const std::filesystem::path& folder);

// Of the problems in the window of a run's first sampled finding, those that are also in the
// windows of the runs beside it.
void find_recurring(const std::filesystem::path& folder, Report& report);

}  // namespace tg
