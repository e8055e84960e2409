// A run's folder on disk: making it, and reading it back whether or not the run has finished.
#pragma once

#include <filesystem>

#include "record/call_log.h"
#include "record/report.h"

namespace tg {

inline constexpr const char* kLogSuffix = ".jsonl";
// A log of the findings that may yet recover.
inline constexpr const char* kOpenSuffix = ".open";
// A bench line for each problem.
inline constexpr const char* kProblemsSuffix = ".problems";
inline constexpr std::string_view kProblemsHeader = "# truegemm problems, format 1";
// Where a search of the layers met a NaN.
inline constexpr const char* kLayersSuffix = ".layers";
inline constexpr const char* kCountsSuffix = ".counts";
inline constexpr const char* kProfileSuffix = ".profile";
inline constexpr const char* kCallsSuffix = ".calls";

// The date, the time and this process's id.
std::string new_run_id();

// Makes OUT/RUN_ID, unless another process of the run has. Returns its absolute path.
Result<std::filesystem::path> make_run_folder(const std::string& out, const std::string& run_id,
                                              const std::vector<std::string>& command);

// `folder` itself if it is a run, or else the run in it that started last.
Result<std::filesystem::path> find_run(const std::filesystem::path& folder);

Result<Report> read_run(const std::filesystem::path& folder);

// Adds the profiles of all its processes.
void read_profile(const std::filesystem::path& folder, Report& report);

struct CallLogFile {
  std::filesystem::path path;
  ProcessId process;
  int64_t started_ns = 0;  // Of its first line, by the file system's clock.
};
std::vector<CallLogFile> find_call_logs(const std::filesystem::path& folder);
Result<std::vector<LoggedCall>> read_call_log(const std::filesystem::path& path,
                                              std::vector<std::string>& warnings);

// The bench lines of all its processes.
Result<std::string> read_problems(const std::filesystem::path& folder);

// Of the problems in the window of a run's first sampled finding, those that are also in the
// windows of the runs beside it.
void find_recurring(const std::filesystem::path& folder, Report& report);

}  // namespace tg
