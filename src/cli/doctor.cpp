#include <unistd.h>

#include <algorithm>

#include "cli/diagnosis_commands.h"
#include "cli/progress_bar.h"
#include "diagnose/output/bug_report.h"
#include "diagnose/output/presentation.h"
#include "diagnose/trial/installed.h"
#include "diagnose/verdict/sweep.h"
#include "platform/log.h"

namespace tg::cli {

Outcome doctor(const DoctorOptions& options) {
  namespace d = tg::diagnose;
  if (options.reach || !options.command.empty()) return reach(options);
  const TrialOptions& trials = options.trials;
  d::TrialRunner runner(trials.timeout);
  ProgressBar bar;
  bar.set_label("looking for libraries");
  bar.follow_clock(trials.seconds);
  const auto show_progress = [&](const std::string& line) {
    if (bar.is_shown()) return bar.set_label(line);
    say(line);
  };
  const Result<d::Installed> installed =
      find_installed(runner, {trials.libraries, trials.pythons, trials.beside});
  TG_TRY(installed);
  d::DoctorResult result{.absent = installed->absent};
  const double each = trials.seconds / static_cast<double>(installed->subjects.size());
  for (const d::Subject& subject : installed->subjects) {
    bar.set_label(name_of(subject));
    d::Conclusion conclusion = sweep_library(runner, subject, each, show_progress);
    if (std::ranges::all_of(conclusion.sweep,
                            [](const auto& e) { return e.subject.trials == 0; })) {
      result.absent.push_back(text("{}: {}", name_of(subject), conclusion.sweep[0].skipped));
      continue;
    }
    if (!trials.out.empty()) {
      const std::string folder = text("{}/bug-{}", trials.out, result.conclusions.size() + 1);
      if (const Status written = write_bug_report(folder, conclusion); !written.ok())
        bar.around([&] { say(written.message()); });
    }
    result.conclusions.push_back(std::move(conclusion));
  }
  bar.finish();
  if (result.conclusions.empty()) {
    std::string why;
    for (const std::string& line : result.absent) why += "\n" + printable(line);
    return invalid("no library could be tried; name one with --blas{}", why);
  }
  print(trials.json ? to_json(result) : to_text(result, Style::of(STDOUT_FILENO)));
  return result.cause() == d::Cause::clean ? 0 : 1;
}

}  // namespace tg::cli
