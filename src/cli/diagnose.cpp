#include <unistd.h>

#include <filesystem>

#include "cli/diagnosis_commands.h"
#include "cli/progress_bar.h"
#include "diagnose/output/bug_report.h"
#include "diagnose/output/presentation.h"
#include "diagnose/report/account.h"
#include "diagnose/verdict/replay.h"
#include "platform/log.h"
#include "record/run_folder.h"

namespace tg::cli {
namespace {

// Returns `path` if it is a file, and otherwise the first capture of the newest run in it.
Result<std::string> capture_at(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) {
    if (path != kDefaultOut) return path;
    return invalid("there is no folder {} here; name a capture, or a run's folder", path);
  }
  const Result<std::filesystem::path> folder = find_run(path);
  TG_TRY(folder);
  const Result<Report> run = diagnose::read_resolved_run(*folder);
  TG_TRY(run);
  for (const Incident& incident : incidents_of(*run)) {
    if (!incident.first->finding.capture.empty()) return incident.first->finding.capture;
    for (const ReportedFinding* found : incident.findings) {
      if (!found->finding.capture.empty()) return found->finding.capture;
    }
  }
  return invalid("the run in {} has {}", folder->string(),
                 run->faults() == 0 ? "no findings" : "findings, but no capture of one");
}

}  // namespace

Outcome diagnose_capture(const DiagnoseOptions& options) {
  namespace d = tg::diagnose;
  const TrialOptions& trials = options.trials;
  if (trials.libraries.size() + trials.pythons.size() > 1)
    return invalid("diagnose replays in one library; `truegemm doctor` takes several");
  const Result<std::string> path = capture_at(options.capture);
  TG_TRY(path);
  if (*path != options.capture) say("the capture is " + printable(*path));
  const Result<d::LoadedCapture> captured = d::read_capture(*path);
  TG_TRY(captured);
  d::TrialRunner runner(trials.timeout);
  ProgressBar bar;
  bar.set_label(text("replaying call {}", captured->finding.call));
  bar.follow_clock(trials.seconds);
  Result<d::Conclusion> conclusion = d::diagnose_capture(
      runner, *captured, *path, {trials.libraries, trials.pythons, trials.beside}, trials.seconds);
  bar.finish();
  TG_TRY(conclusion);
  const std::string beside = std::filesystem::path(*path).replace_extension().string() + "-bug";
  const Status written = write_bug_report(trials.out.empty() ? beside : trials.out, *conclusion);
  if (!written.ok())
    say(text("{}; --out names another folder for the bug report", written.message()));
  print(trials.json ? to_json(*conclusion)
                    : to_text(captured->finding, *conclusion, Style::of(STDOUT_FILENO)));
  // If the call could not be replayed, the captured wrong result still counts as a fault.
  const bool replayed =
      !conclusion->experiments.empty() && conclusion->experiments[0].subject.trials > 0;
  const bool right = conclusion->cause == d::Cause::clean ||
                     (conclusion->cause == d::Cause::not_reproduced && replayed);
  return right ? 0 : 1;
}

Outcome trial(const NoOptions& /*options*/) { return tg::diagnose::serve_trial(); }

}  // namespace tg::cli
