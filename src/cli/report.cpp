#include <unistd.h>

#include "cli/commands.h"
#include "diagnose/report/account.h"
#include "diagnose/report/advice.h"
#include "diagnose/report/junit.h"
#include "diagnose/report/page.h"
#include "diagnose/report/profile_text.h"
#include "diagnose/report/trace.h"
#include "platform/file.h"
#include "platform/log.h"
#include "record/json.h"
#include "record/run_folder.h"
#include "record/suppressions.h"

namespace tg::cli {
namespace {

// The file may hold rules that the user has written, so it is never replaced.
Status write_suppressions(const Report& run, const std::string& path) {
  const Result<bool> created =
      create_file(path, Suppressions::file_for(run, std::filesystem::current_path()));
  TG_TRY(created);
  if (*created) return {};
  return invalid("{} exists already; write a new file, and copy the rules that you want", path);
}

}  // namespace

void say_warnings(const std::vector<std::string>& warnings, bool all) {
  constexpr size_t kMostShown = 5;
  const size_t shown = all ? warnings.size() : std::min(warnings.size(), kMostShown);
  for (size_t i = 0; i < shown; ++i) say(warnings[i]);
  if (warnings.size() > shown)
    say(text("report --all shows {}", counted(warnings.size() - shown, "more warning")));
}

Outcome report(const ReportOptions& options) {
  const auto folder = find_run(options.folder);
  TG_TRY(folder);
  Result<Report> run = diagnose::read_resolved_run(*folder, options.suppressions);
  TG_TRY(run);
  find_recurring(*folder, *run);
  read_profile(*folder, *run);
  if (options.call > 0) {
    print(diagnose::profiler_commands(*run, options.call));
    return 0;
  }
  // Assessing may first have to measure the machine, which is wasted if the profile is not shown.
  if (options.json || options.all || !options.html.empty() || run->findings.empty())
    diagnose::assess_profile(*run, *folder);
  if (!options.trace.empty()) TG_TRY(diagnose::write_trace(*folder, *run, options.trace));
  if (!options.html.empty()) TG_TRY(replace_file(options.html, diagnose::report_page(*run)));
  if (!options.junit.empty()) TG_TRY(replace_file(options.junit, diagnose::junit_xml(*run)));
  if (!options.write_suppressions.empty())
    TG_TRY(write_suppressions(*run, options.write_suppressions));
  for (const std::string& path :
       {options.trace, options.html, options.junit, options.write_suppressions}) {
    if (!path.empty()) say("wrote " + path);
  }
  say_warnings(run->warnings, options.all);
  print(options.json ? std::string(trimmed(report_json(*run, options.folder)))
                     : diagnose::report_text(*run, options.all, Style::of(STDOUT_FILENO)));
  return run->faults() > 0 || !run->checked_anything() ? options.error_status : 0;
}

}  // namespace tg::cli
