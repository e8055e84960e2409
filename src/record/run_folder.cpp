#include "record/run_folder.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <fstream>
#include <span>

#include "platform/file.h"
#include "platform/process.h"
#include "record/json.h"

namespace tg {
namespace {

namespace fs = std::filesystem;

constexpr const char* kHeaderName = "run.json";
// A process lists a few hundred findings at most, so a larger file is not ours.
constexpr size_t kLargestFile = 16 * kMiB;

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator it(folder, error); !error && it != fs::directory_iterator();
       it.increment(error)) {
    entries.push_back(it->path());
  }
  std::sort(entries.begin(), entries.end());
  return entries;
}

template <typename T>
Result<T> parse_file(const fs::path& path, Result<T> (*parse)(std::string_view)) {
  const Result<std::string> bytes = read_file(path, kLargestFile);
  TG_TRY(bytes);
  Result<T> parsed = parse(*bytes);
  if (parsed.ok()) return parsed;
  return Status(parsed.status().code(), text("{}: {}", path.string(), parsed.status().message()));
}

struct TimedFinding {
  int64_t time_ns;
  ReportedFinding found;
};

struct ProcessCounts {
  Totals totals;
  std::map<uint64_t, uint64_t> repeats;  // By call.

  uint64_t& of(Kind kind) { return totals[std::string(name(kind))]; }
  uint64_t of(Counter counter) {
    return totals[std::string(kCounterNames[static_cast<size_t>(counter)])];
  }
};

// Appends the log's findings to `findings`, and returns the process that wrote it.
std::optional<ProcessId> read_log(const fs::path& path, Report& report,
                                  std::vector<Finding>& findings) {
  const Result<std::string> bytes = read_file(path, kLargestFile);
  if (!bytes.ok()) {
    report.warnings.push_back(bytes.status().message());
    return std::nullopt;
  }
  const std::vector<std::string> lines = split(*bytes, '\n');
  const auto warn = [&](size_t line, const Status& status) {
    report.warnings.push_back(text("{}, line {}: {}", path.string(), line + 1, status.message()));
  };
  const Result<ProcessId> process = parse_process(lines[0]);
  if (!process.ok()) {
    warn(0, process.status());
    return std::nullopt;
  }
  for (size_t i = 1; i < lines.size(); ++i) {
    if (trimmed(lines[i]).empty()) continue;
    const Result<Finding> finding = parse_finding(lines[i]);
    if (finding.ok()) {
      findings.push_back(*finding);
    } else {
      warn(i, finding.status());
    }
  }
  return *process;
}

// Turns the name into a path, or clears it if the file is missing. A finding names its files before
// they are written, and the user may have deleted them since.
void locate(std::string& name, const fs::path& folder) {
  const fs::path path = folder / fs::path(name).filename();
  std::error_code ignored;
  name = fs::is_regular_file(path, ignored) ? path.string() : "";
}

void read_layer_nan(const fs::path& path, const ProcessId& process, Report& report) {
  if (std::error_code ignored; !fs::exists(path, ignored)) return;
  Result<LayerNan> nan = parse_file(path, parse_layer_nan);
  if (!nan.ok()) return report.warnings.push_back(nan.status().message());
  nan->process = process;
  report.layer_nans.push_back(*nan);
}

// Gives each finding that was only counted to a listed one of the same process.
void share_out_unlisted(std::span<TimedFinding> listed, ProcessCounts counts) {
  std::array<ReportedFinding*, kKindNames.size()> last_of_kind{};
  for (TimedFinding& entry : listed) {
    ReportedFinding& found = entry.found;
    found.repeats = std::exchange(counts.repeats[found.finding.call], 0);
    uint64_t& left = counts.of(found.finding.fault.kind);
    left -= std::min(left, 1 + found.repeats);
    last_of_kind[static_cast<size_t>(found.finding.fault.kind)] = &found;
  }
  for (ReportedFinding* last : last_of_kind) {
    if (last != nullptr) last->others_of_its_kind = counts.of(last->finding.fault.kind);
  }
}

void read_process(const fs::path& path, ProcessCounts counts, Report& report,
                  std::vector<TimedFinding>& timeline) {
  std::vector<Finding> findings;
  std::optional<ProcessId> process = read_log(path, report, findings);
  if (!process) return;
  if (const uint64_t ranks = counts.of(Counter::late_ranks); ranks > 0 && ranks <= INT32_MAX) {
    process->ranks = static_cast<int>(ranks);
    process->rank = static_cast<int>(counts.of(Counter::late_rank) % ranks);
  }
  process->gpu = unpacked_gpu_address(counts.of(Counter::only_gpu));
  report.processes.push_back(*process);
  read_layer_nan(fs::path(path).replace_extension(kLayersSuffix), *process, report);
  std::error_code ignored;
  if (const fs::path open = fs::path(path).replace_extension(kOpenSuffix);
      fs::exists(open, ignored))
    read_log(open, report, findings);
  for (Finding& finding : findings) {
    locate(finding.capture, path.parent_path());
    locate(finding.history, path.parent_path());
  }
  // Within a process, findings are ordered by call number, even if its clock jumped. Between
  // processes, they are ordered by time.
  std::stable_sort(findings.begin(), findings.end(),
                   [](const Finding& x, const Finding& y) { return x.call < y.call; });
  int64_t latest = 0;
  const uint64_t bad_calls = counts.of(Kind::nan) + counts.of(Kind::inf);
  for (Finding& finding : findings) {
    latest = std::max(latest, finding.seen_ns - process->trusted_lead_ns());
    timeline.push_back(
        {latest, {std::move(finding), *process, bad_calls, report.processes.size() - 1}});
  }
  share_out_unlisted(std::span(timeline).last(findings.size()), std::move(counts));
}

// Adds a process's counts to the report, and returns them.
ProcessCounts read_counts(const fs::path& path, Report& report) {
  Result<Totals> totals = parse_file(path, Counts::parse);
  if (!totals.ok()) {
    report.warnings.push_back(totals.status().message());
    return {};
  }
  std::map<uint64_t, uint64_t> repeats = Counts::take_repeats(*totals);
  for (const auto& [name, value] : *totals) report.totals[name] += value;
  return {std::move(*totals), std::move(repeats)};
}

}  // namespace

std::string new_run_id() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%Y%m%d-%H%M%S", localtime_r(&now, &local));
  return text("{}-{}", stamp.data(), getpid());
}

Result<fs::path> make_run_folder(const std::string& out, const std::string& run_id,
                                 const std::vector<std::string>& command) {
  if (run_id.find('/') != std::string::npos || run_id == "." || run_id == "..") {
    return invalid("the run id '{}' is not a plain folder name", run_id);
  }
  std::error_code error;
  fs::path folder = fs::absolute(out, error) / run_id;
  if (!error) fs::create_directories(folder, error);
  if (error) return invalid("cannot make {}: {}", folder.string(), error.message());
  if (!fs::exists(folder / kHeaderName, error)) {
    TG_TRY(replace_file(folder / kHeaderName, json_line(RunHeader{wall_clock_ns(), command})));
  }
  return folder;
}

Result<fs::path> find_run(const fs::path& folder) {
  std::error_code error;
  if (!fs::is_directory(folder, error))
    return invalid("{} is not a folder; `truegemm run PROGRAM` makes one", folder.string());
  if (fs::exists(folder / kHeaderName, error)) return folder;
  Result<fs::path> newest = invalid("{} holds no truegemm run", folder.string());
  int64_t newest_ns = INT64_MIN;
  for (const fs::path& entry : entries_of(folder)) {
    if (!fs::exists(entry / kHeaderName, error)) continue;
    // A run with an unreadable header is dated by that file, so that an older run is not taken for
    // the newest.
    const Result<RunHeader> header = parse_file(entry / kHeaderName, parse_run_header);
    const int64_t started_ns = header.ok() ? header->started_ns : modified_ns(entry / kHeaderName);
    if (started_ns < newest_ns) continue;
    newest_ns = started_ns;
    newest = entry;
  }
  return newest;
}

Result<Report> read_run(const fs::path& folder) {
  Report report;
  std::error_code ignored;
  report.run = fs::canonical(folder, ignored).filename();
  const Result<RunHeader> header = parse_file(folder / kHeaderName, parse_run_header);
  if (header.status().code() == Code::unsupported) return header.status();
  if (header.ok()) {
    report.command = header->command;
  } else {
    report.warnings.push_back(header.status().message());
  }

  std::vector<TimedFinding> timeline;
  std::map<fs::path, ProcessCounts> counts;
  // The entries are sorted by name, so a process's counts are read before its log.
  for (const fs::path& entry : entries_of(folder)) {
    if (entry.extension() == kCountsSuffix) counts[entry.stem()] = read_counts(entry, report);
    if (entry.extension() == kLogSuffix)
      read_process(entry, std::move(counts[entry.stem()]), report, timeline);
  }
  std::stable_sort(
      timeline.begin(), timeline.end(),
      [](const TimedFinding& x, const TimedFinding& y) { return x.time_ns < y.time_ns; });
  for (TimedFinding& entry : timeline) report.findings.push_back(std::move(entry.found));
  std::ranges::stable_sort(report.layer_nans, {}, [](const LayerNan& nan) {
    return nan.seen_ns - nan.process.trusted_lead_ns();
  });
  return report;
}

std::vector<fs::path> find_process_logs(const fs::path& folder) {
  std::vector<fs::path> logs = entries_of(folder);
  std::erase_if(logs, [](const fs::path& entry) { return entry.extension() != kLogSuffix; });
  return logs;
}

Report read_one_process(const fs::path& log) {
  Report report;
  std::vector<TimedFinding> timeline;
  read_process(log, read_counts(fs::path(log).replace_extension(kCountsSuffix), report), report,
               timeline);
  for (TimedFinding& entry : timeline) report.findings.push_back(std::move(entry.found));
  return report;
}

void read_profile(const fs::path& folder, Report& report) {
  for (const fs::path& entry : entries_of(folder)) {
    if (entry.extension() != kProfileSuffix) continue;
    const Result<std::vector<ProfileRow>> rows = parse_file(entry, parse_profile);
    if (rows.ok()) report.profile.insert(report.profile.end(), rows->begin(), rows->end());
    if (!rows.ok()) report.warnings.push_back(rows.status().message());
  }
  report.profile = merged(std::move(report.profile));
}

std::vector<CallLogFile> find_call_logs(const fs::path& folder) {
  const auto start_of = [](const fs::path& path) {
    std::string start(4096, '\0');
    std::error_code ignored;
    if (!fs::is_regular_file(path, ignored)) return std::string();
    start.resize(std::ifstream(path).read(start.data(), std::ssize(start)).gcount());
    return start;
  };
  std::vector<CallLogFile> logs;
  for (const fs::path& entry : entries_of(folder)) {
    if (entry.extension() != kCallsSuffix) continue;
    CallLogFile& log = logs.emplace_back(CallLogFile{entry});
    const Result<ProcessId> process =
        parse_process(split(start_of(fs::path(entry).replace_extension(kLogSuffix)), '\n')[0]);
    if (process.ok()) log.process = *process;
    std::string ignored;
    const Result<std::vector<LoggedCall>> calls = parse_call_log(start_of(entry), ignored);
    if (calls.ok() && !calls->empty())
      log.started_ns = calls->front().start_ns - log.process.trusted_lead_ns();
  }
  return logs;
}

Result<std::vector<LoggedCall>> read_call_log(const fs::path& path,
                                              std::vector<std::string>& warnings) {
  constexpr size_t kLargestLog = 1024 * kMiB;
  const Result<std::string> bytes = read_file(path, kLargestLog);
  TG_TRY(bytes);
  std::string warning;
  Result<std::vector<LoggedCall>> calls = parse_call_log(*bytes, warning);
  if (!calls.ok()) return invalid("{}: {}", path.string(), calls.status().message());
  if (!warning.empty()) warnings.push_back(text("{}, {}", path.string(), warning));
  return calls;
}

Result<std::string> read_problems(const fs::path& folder) {
  std::string lines;
  for (const fs::path& entry : entries_of(folder)) {
    if (entry.extension() != kProblemsSuffix) continue;
    const Result<std::string> own = read_file(entry, kLargestFile);
    TG_TRY(own);
    if (!own->starts_with(kProblemsHeader) && !own->starts_with(kFirstProblemsHeader))
      return invalid("{} does not start with '{}'", entry.string(), kProblemsHeader);
    // The last line may have been cut short when the process was killed.
    lines += own->substr(0, own->rfind('\n') + 1);
  }
  if (lines.empty())
    return invalid("the run in {} made no product that could be timed", folder.string());
  return lines;
}

void find_recurring(const fs::path& folder, Report& report) {
  constexpr size_t kMostRuns = 100;
  const auto first_window = [](const Report& run) -> std::vector<WindowEntry> {
    const auto found = std::ranges::find_if(
        run.findings, [](const ReportedFinding& each) { return !each.finding.window.empty(); });
    return found != run.findings.end() ? found->finding.window : std::vector<WindowEntry>();
  };
  std::vector<WindowEntry> own = first_window(report);
  if (own.empty()) return;
  // From here on, `calls` counts the runs that have the entry.
  for (WindowEntry& entry : own) entry.calls = 0;
  std::error_code ignored;
  const std::vector<fs::path> entries = entries_of(fs::canonical(folder, ignored).parent_path());
  for (size_t i = entries.size() - std::min(entries.size(), kMostRuns); i < entries.size(); ++i) {
    if (!fs::exists(entries[i] / kHeaderName, ignored)) continue;
    const Result<Report> other = read_run(entries[i]);
    const std::vector<WindowEntry> window =
        other.ok() ? first_window(*other) : std::vector<WindowEntry>();
    report.sampled_runs += window.empty() ? 0 : 1;
    for (WindowEntry& entry : own) {
      entry.calls += std::ranges::count_if(window, [&](const WindowEntry& theirs) {
        return theirs.problem == entry.problem && theirs.kernel == entry.kernel;
      });
    }
  }
  for (const WindowEntry& entry : own) {
    if (entry.calls > 1) report.recurring.push_back({entry.problem, entry.kernel, entry.calls});
  }
  std::ranges::stable_sort(report.recurring, std::greater(), &Recurrence::runs);
}

}  // namespace tg
