#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "cli/child.h"
#include "cli/child_environment.h"
#include "cli/commands.h"
#include "cli/job_run.h"
#include "diagnose/report/account.h"
#include "diagnose/report/run_metrics.h"
#include "platform/file.h"
#include "platform/launcher.h"
#include "platform/log.h"
#include "record/run_folder.h"
#include "record/suppressions.h"
#include "runtime/environment.h"

namespace tg::cli {
namespace {

struct RunTotals {
  bool failed = false;  // Whether --fail ended a process.
  uint64_t faults = 0;
  bool checked = false;
};

// Reads what the run's processes recorded, and may print the summary.
RunTotals conclude(const std::filesystem::path& folder, const Settings& settings,
                   bool prints_summary, bool has_succeeded) {
  const Result<Report> report = diagnose::read_resolved_run(folder, settings.suppressions);
  if (!report.ok()) {
    say(report.status().message());
    return {};
  }
  if (prints_summary) {
    say_warnings(report->warnings, false);
    const bool saw_nothing = report->processes.empty() && !has_succeeded;
    say(saw_nothing
            ? "saw no matrix multiply before the program failed, so nothing was checked"
            : diagnose::closing_text(*report, folder, settings.out, Style::of(STDERR_FILENO)));
  }
  return {prints_summary && report->total(Counter::failed) > 0, report->faults(),
          report->checked_anything()};
}

// Returns the contents of the suppressions, once they are known to be valid. It also names them to
// the program by a path that holds in any working folder.
Result<std::string> prepare_suppressions(Settings& settings) {
  if (settings.suppressions.empty()) return std::string();
  if (std::error_code ignored; std::filesystem::is_fifo(settings.suppressions, ignored))
    return invalid("{} is a pipe, which only one process could read", settings.suppressions);
  TG_TRY(Suppressions::read(settings.suppressions));
  settings.suppressions = std::filesystem::absolute(settings.suppressions);
  set_variable("TRUEGEMM_SUPPRESSIONS", settings.suppressions);
  return read_file(settings.suppressions, Suppressions::kLargestFile);
}

// Returns a function that tells whether --fail has ended a process of the run since now. The run's
// id may have been used before.
std::function<bool()> failure_watch(const std::filesystem::path& folder) {
  const auto marked_at = [marker = folder / kFailMarker] {
    std::error_code absent;
    return std::filesystem::last_write_time(marker, absent);
  };
  return [marked_at, before = marked_at()] { return marked_at() != before; };
}

// Runs the program, and meanwhile keeps the file of metrics up to date if there is one.
Result<ChildExit> run_program(const RunOptions& options,
                              const Result<std::filesystem::path>& folder, ChildWatch watch) {
  std::optional<diagnose::RunMetrics> metrics;
  if (!options.metrics.empty()) {
    if (!folder.ok()) return invalid("--metrics needs the run's folder; choose another --out");
    TG_TRY(metrics.emplace(options.metrics, *folder).write(true));
    watch.tick = [&] { metrics->write_if_due(); };
  }
  const ChildExit ending = run_child(options.command, watch);
  if (const Status status = metrics ? metrics->write(false) : Status(); !status.ok())
    say_once(status.message());
  return ending;
}

}  // namespace

Outcome run(const RunOptions& options) {
  if (options.command.empty())
    return invalid("no program was given\nusage: truegemm run [OPTIONS] PROGRAM [ARGUMENTS]");
  for (const Setting& setting : setting_table()) {
    const auto given = options.settings.find(std::string(setting.name));
    if (given == options.settings.end()) continue;
    Settings unused;
    const Status status = assign(setting, given->second, unused);
    if (!status.ok()) return invalid("{} {}: {}", setting.flag, given->second, status.message());
    set_variable(given->first, given->second);
  }
  ParsedSettings parsed = environment_settings();
  for (const std::string& warning : parsed.warnings) say(warning);
  Settings& settings = parsed.settings;
  if (settings.out.empty()) settings.out = kDefaultOut;
  const Result<std::string> suppressions = prepare_suppressions(settings);
  TG_TRY(suppressions);
  TG_TRY(add_preload());
  std::optional<JobRun> job;
  if (const std::string name = launcher_run_id(); settings.run_id.empty() && !name.empty())
    settings.run_id = job.emplace(settings.out, name, options.command).id();
  // If a launcher starts `truegemm run` once for each rank, only rank 0 prints the summary.
  const bool prints_summary =
      settings.run_id.empty() || launcher_placement().rank == 0 || launcher_placement().ranks == 0;
  if (settings.run_id.empty()) settings.run_id = new_run_id();

  const auto folder = begin_run(settings, options.command);
  if (!folder.ok()) say(text("{}; findings go to stderr only", folder.status().message()));
  if (folder.ok() && prints_summary) {
    forget_messages_in(*folder);  // The run's id may have been used before.
    // Without the copy, `report` only shows more, so a failure to write it is no reason to stop.
    if (!suppressions->empty())
      static_cast<void>(replace_file(*folder / kSuppressionsName, *suppressions));
  }

  const std::function<bool()> has_failed = folder.ok() ? failure_watch(*folder) : nullptr;
  const Result<ChildExit> ran =
      run_program(options, folder, {settings.fails_on_faults() ? has_failed : nullptr});
  if (job) job->note_end();
  TG_TRY(ran);
  const ChildExit& ending = *ran;
  if (ending.start_error != 0) {
    const bool lacks_python = ending.start_error == EACCES && options.command[0].ends_with(".py");
    say(text("cannot run {}: {}{}", options.command[0], std::strerror(ending.start_error),
             lacks_python ? "; put python in front of it" : ""));
    return exit_like(ending);
  }
  const bool judges = options.error_status != 0;
  const RunTotals totals =
      folder.ok() && (prints_summary || judges)
          ? conclude(*folder, settings, prints_summary, ending.wait_status == 0)
          : RunTotals();
  // --fail may have ended a worker, whose parent then exited with another status. One that it ended
  // before a restart does not count.
  if ((totals.failed && has_failed()) || ending.job_failed) return kFailStatus;
  if (!judges || WIFSIGNALED(ending.wait_status)) return exit_like(ending);
  // A program that failed by itself has a status that says more than this. And of a job, only the
  // rank that prints the summary need have made a call by now.
  const bool is_unchecked = !totals.checked && prints_summary && ending.wait_status == 0;
  if (totals.faults == 0 && !is_unchecked) return exit_like(ending);
  if (prints_summary) {
    say(text("exiting with status {}, as --error-exitcode asks, because {}", options.error_status,
             totals.faults > 0 ? "of the findings" : "no call is known to have been checked"));
  }
  return options.error_status;
}

}  // namespace tg::cli
