// Creates a run's folder, and reads it back whether or not the run has finished.
//
// Each process writes only files of its own, which share a stem and differ in the suffixes below.
// So processes need no locks between them. A reader turns a damaged file into a warning where it
// can.
#pragma once

#include <filesystem>

#include "record/call_log.h"
#include "record/report.h"

namespace tg {

// A process that --fail ends writes this file in the run's folder. `truegemm run` then ends the
// rest of the job.
inline constexpr const char* kFailMarker = "failed";

// The copy that `truegemm run` keeps of its suppressions, for `report` to apply.
inline constexpr const char* kSuppressionsName = "suppressions.csv";

// A line that describes the process, and then a line for each finding.
inline constexpr const char* kLogSuffix = ".jsonl";
// The findings that are held back because their episode may yet recover.
inline constexpr const char* kOpenSuffix = ".open";
// A bench line for each problem.
inline constexpr const char* kProblemsSuffix = ".problems";
inline constexpr std::string_view kProblemsHeader = "# truegemm problems, format 2";
// Format 1 has only general real products, and does not name their libraries.
inline constexpr std::string_view kFirstProblemsHeader = "# truegemm problems, format 1";
// The layers between which a NaN first appeared.
inline constexpr const char* kLayersSuffix = ".layers";
inline constexpr const char* kCountsSuffix = ".counts";
inline constexpr const char* kProfileSuffix = ".profile";
inline constexpr const char* kCallsSuffix = ".calls";

// Returns a name made of the date, the time and this process's id.
std::string new_run_id();

// Creates OUT/RUN_ID, unless another process of the run already has. Returns its absolute path.
Result<std::filesystem::path> make_run_folder(const std::string& out, const std::string& run_id,
                                              const std::vector<std::string>& command);

// Returns `folder` if it is a run, and otherwise the run inside it that started last.
Result<std::filesystem::path> find_run(const std::filesystem::path& folder);

Result<Report> read_run(const std::filesystem::path& folder);

std::vector<std::filesystem::path> find_process_logs(const std::filesystem::path& folder);
Report read_one_process(const std::filesystem::path& log);

// Adds the profiles of all the run's processes to the report.
void read_profile(const std::filesystem::path& folder, Report& report);

struct CallLogFile {
  std::filesystem::path path;
  ProcessId process;
  int64_t started_ns = 0;  // When its first call started, by the file system's clock.
};
std::vector<CallLogFile> find_call_logs(const std::filesystem::path& folder);
Result<std::vector<LoggedCall>> read_call_log(const std::filesystem::path& path,
                                              std::vector<std::string>& warnings);

// Returns the bench lines of all the run's processes.
Result<std::string> read_problems(const std::filesystem::path& folder);

// Fills Report::recurring. It takes the problems in the window of the run's first sampled finding,
// and keeps those that are also in such a window of another run in the same parent folder.
void find_recurring(const std::filesystem::path& folder, Report& report);

}  // namespace tg
