#include "cli/commands.h"
#include "diagnose/report/advice.h"
#include "diagnose/report/page.h"
#include "diagnose/report/profile_text.h"
#include "diagnose/report/trace.h"
#include "platform/file.h"
#include "platform/log.h"
#include "record/json.h"
#include "record/run_folder.h"

namespace tg::cli {

Outcome report(const ReportOptions& options) {
  const auto folder = find_run(options.folder);
  TG_TRY(folder);
  Result<Report> run = read_run(*folder);
  TG_TRY(run);
  find_recurring(*folder, *run);
  if (options.call > 0) {
    print(diagnose::profiler_commands(*run, options.call));
    return 0;
  }
  read_profile(*folder, *run);
  diagnose::assess_profile(*run);
  if (!options.trace.empty()) TG_TRY(diagnose::write_trace(*folder, *run, options.trace));
  if (!options.html.empty()) TG_TRY(replace_file(options.html, diagnose::report_page(*run)));
  for (const std::string& warning : run->warnings) say(warning);
  if (options.json) {
    print(trimmed(report_json(*run, options.folder)));
    return 0;
  }
  print(text("run {}: {}\n{}", printable(run->run), shell_line(run->command), summary_text(*run)));
  for (const auto& [finding, process, bad_calls] : run->findings) {
    print("\n" + finding_text(finding, run->processes.size() > 1 ? &process : nullptr));
    if (!finding.window.empty()) print(window_text(finding));
  }
  if (!run->recurring.empty()) print("\n" + recurring_text(*run));
  if (run->unlisted_faults() > 0)
    print(text("\nand {} more, counted but not listed", run->unlisted_faults()));
  if (!run->profile.empty()) print("\n" + diagnose::profile_text(*run));
  return 0;
}

}  // namespace tg::cli
