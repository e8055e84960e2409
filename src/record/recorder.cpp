#include "record/recorder.h"

#include <unistd.h>

#include "platform/file.h"
#include "platform/log.h"
#include "platform/process.h"
#include "record/json.h"
#include "record/run_folder.h"

namespace tg {
namespace {

// For each kind apart, so that a flood of NaNs cannot crowd out a wrong result.
constexpr int kMostListed = 200;
constexpr int kMostListedAlike = 10;
constexpr int kMostPrinted = 3;

std::vector<std::string> own_command() {
  const Result<std::string> line = read_file("/proc/self/cmdline", kMiB);
  if (!line.ok() || line->empty()) return {};
  return split(std::string_view(*line).substr(0, line->size() - 1), '\0');
}

}  // namespace

Recorder::Recorder(const Settings& settings) : process_{launcher_rank(), getpid(), host_name()} {
  if (!settings.out.empty()) warn(open_files(settings));
}

Status Recorder::open_files(const Settings& settings) {
  const auto folder = make_run_folder(settings.out, settings.run_id, own_command());
  TG_TRY(folder);
  // A pid comes again after exec, in a long run, and on another host.
  for (int attempt = 1;; ++attempt) {
    const std::string stem = *folder / text("rank{}-pid{}{}", process_.rank, process_.pid,
                                            attempt == 1 ? "" : text("-{}", attempt));
    const Result<bool> created = create_file(stem + kLogSuffix, json_line(process_));
    TG_TRY(created);
    if (!*created) continue;
    TG_TRY(counts_.keep_in(stem + kCountsSuffix));
    log_path_ = stem + kLogSuffix;
    return {};
  }
}

void Recorder::warn(const Status& status) {
  if (status.ok()) return;
  log_path_.clear();
  say(text("{}; findings go to stderr only", status.message()));
}

void Recorder::record(const Finding& finding, bool print) {
  const Fault& fault = finding.fault;
  counts_.add(fault.kind);
  const std::lock_guard lock(mutex_);
  int& listed = listed_by_kind_[static_cast<size_t>(fault.kind)];
  if (listed == kMostListed) return;
  int& alike =
      listed_by_problem_[text("{} {} {} {}", name(fault.kind), name(fault.origin), finding.routine,
                              shape_text(finding.m, finding.n, finding.k, finding.batch))];
  if (alike == kMostListedAlike) return;
  ++alike;
  ++listed;
  if (!log_path_.empty()) warn(append_to_file(log_path_, json_line(finding)));
  if (print && listed <= kMostPrinted) {
    say(finding_text(finding, process_.rank != 0 ? &process_ : nullptr) +
        (listed == kMostPrinted ? "\nMore findings of this kind will be counted, but not printed."
                                : ""));
  }
}

std::string Recorder::summary() const {
  Report report;
  report.totals = counts_.totals();
  return summary_text(report);
}

}  // namespace tg
