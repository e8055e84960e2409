#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "cli/child.h"
#include "cli/commands.h"
#include "core/settings.h"
#include "platform/library.h"
#include "platform/log.h"
#include "record/run_folder.h"
#include "runtime/environment.h"

namespace tg::cli {
namespace {

void set_variable(const std::string& name, const std::string& value) {
  setenv(name.c_str(), value.c_str(), 1);
}

void prepend_to(const char* name, const std::string& entry) {
  const char* old = std::getenv(name);
  set_variable(name, old != nullptr && *old != '\0' ? text("{}:{}", entry, old) : entry);
}

Status add_preload() {
  const std::filesystem::path library = own_library_path("libtruegemm_preload.so");
  if (access(library.c_str(), R_OK) != 0) return invalid("{} is missing", library.string());
  if (library.string().find(':') != std::string::npos) {
    return invalid("{} cannot be preloaded, as its path has a colon", library.string());
  }
  // LD_PRELOAD splits at spaces, and LD_LIBRARY_PATH does not.
  const bool spaced = library.string().find(' ') != std::string::npos;
  if (spaced) prepend_to("LD_LIBRARY_PATH", library.parent_path());
  prepend_to("LD_PRELOAD", spaced ? library.filename() : library);
  return {};
}

std::string shell_word(const std::string& word) {
  constexpr const char* kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./";
  if (word.find_first_not_of(kPlain) == std::string::npos) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

// Returns whether --fail has ended one of the processes.
bool summarise(const std::filesystem::path& folder, const std::string& out) {
  const Result<Report> report = read_run(folder);
  if (!report.ok()) {
    say(report.status().message());
    return false;
  }
  for (const std::string& warning : report->warnings) say(warning);
  say(summary_text(*report) +
      (report->faults() > 0 ? "\nnext: truegemm report " + shell_word(out) : ""));
  return report->total(Tally::failed) > 0;
}

}  // namespace

Outcome run(const RunOptions& options) {
  if (options.command.empty())
    return invalid("no program was given\nusage: truegemm run [options] -- PROGRAM [ARGUMENTS]");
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
  if (settings.out.empty()) settings.out = "truegemm-out";
  if (settings.run_id.empty()) settings.run_id = new_run_id();
  TG_TRY(add_preload());

  // Without a folder the program still runs, and each of its processes gives its own summary.
  const auto folder = make_run_folder(settings.out, settings.run_id, options.command);
  if (!folder.ok()) say(text("{}; findings go to stderr only", folder.status().message()));
  set_variable("TRUEGEMM_OUT", folder.ok() ? folder->parent_path() : "");
  set_variable("TRUEGEMM_RUN_ID", settings.run_id);
  set_variable("TRUEGEMM_QUIET_EXIT", folder.ok() ? "1" : "0");

  const Ending ending = run_child(options.command);
  if (ending.start_error != 0) {
    say(text("cannot run {}: {}", options.command[0], std::strerror(ending.start_error)));
  } else if (folder.ok() && summarise(*folder, settings.out)) {
    // It may have been a worker, whose parent made something else of its end.
    return kFailStatus;
  }
  return end_like(ending);
}

}  // namespace tg::cli
