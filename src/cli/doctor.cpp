#include <unistd.h>

#include <algorithm>
#include <thread>

#include "cli/diagnosis_commands.h"
#include "cli/progress_bar.h"
#include "diagnose/output/bug_report.h"
#include "diagnose/output/presentation.h"
#include "diagnose/report/prometheus.h"
#include "diagnose/verdict/health.h"
#include "diagnose/verdict/sweep.h"
#include "platform/log.h"
#include "platform/process.h"
#include "record/json.h"

namespace tg::cli {

namespace {

namespace d = tg::diagnose;

void write_metrics(const std::string& path, const d::HealthResult& result) {
  if (path.empty()) return;
  d::Metrics metrics;
  metrics.add(
      {"doctor_status", "0 if the node is good, 1 if it is bad, and 2 if that is not known."}, {},
      static_cast<double>(result.health));
  metrics.add({"doctor_timestamp_seconds", "When the node was last tested."}, {},
              1e-9 * static_cast<double>(wall_clock_ns()));
  for (const auto& [subject, stats] : result.tested) {
    d::Metrics::Labels labels = d::gpu_labels(subject.facts["address"]);
    labels["library"] = subject.facts["library"];
    metrics.add({"doctor_trials", "Calls that the last test made."}, labels,
                static_cast<double>(stats.trials));
    metrics.add({"doctor_bad_trials", "Those that were wrong, crashed or hung."}, labels,
                static_cast<double>(stats.bad_trials));
  }
  if (const Status status = metrics.write(path); !status.ok()) say(status.message());
}

[[noreturn]] void check_health(const DoctorOptions& options) {
  // This leaves time to print, within the 20 s that are promised.
  constexpr unsigned kSeconds = 18;
  const TrialOptions& trials = options.trials;
  const double seconds = std::min<double>(trials.seconds, kSeconds);
  const d::HealthResult result = d::check_health({trials.libraries, trials.pythons, trials.beside},
                                                 seconds, std::min(trials.timeout, kSeconds / 2.0));
  const int status = static_cast<int>(result.health);
  print(trials.json ? text(R"({{"format": 1, "health": "{}", "reason": {}}})",
                           d::kHealthNames[status], json_string(result.reason))
                    : text("{}: {}", d::kHealthNames[status], result.reason));
  // Naming a GPU needs its driver, which may hang.
  std::thread([status] {
    std::this_thread::sleep_for(std::chrono::milliseconds(1500));
    _exit(status);
  }).detach();
  write_metrics(options.metrics, result);
  _exit(status);
}

// Also adds what it has tested to `outcome`.
Outcome sweep(const TrialOptions& trials, d::HealthResult& outcome) {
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
    d::TestedSubject& tested = outcome.tested.emplace_back(d::TestedSubject{subject});
    for (const d::Experiment& cell : conclusion.sweep) tested.stats.add(cell.subject);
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

}  // namespace

Outcome doctor(const DoctorOptions& options) {
  if (options.reach || !options.command.empty()) return reach(options);
  if (options.health) check_health(options);
  d::HealthResult result;
  Outcome status = sweep(options.trials, result);
  if (status.ok()) result.health = static_cast<d::Health>(*status);
  write_metrics(options.metrics, result);
  return status;
}

}  // namespace tg::cli
