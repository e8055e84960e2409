#include "cli/commands.h"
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
  for (const std::string& warning : run->warnings) say(warning);
  if (options.json) {
    print(trimmed(report_json(*run, options.folder)));
    return 0;
  }
  std::string command;
  for (const std::string& word : run->command) command += " " + word;
  print(text("run {}:{}\n{}", run->run, command, summary_text(*run)));
  for (const auto& [finding, process, bad_calls] : run->findings) {
    print("\n" + finding_text(finding, run->processes.size() > 1 ? &process : nullptr));
    if (!finding.window.empty()) print(window_text(finding));
  }
  if (!run->recurring.empty()) print("\n" + recurring_text(*run));
  if (run->unlisted_faults() > 0)
    print(text("\nand {} more, counted but not listed", run->unlisted_faults()));
  return 0;
}

}  // namespace tg::cli
