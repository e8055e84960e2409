#include "diagnose/report/run_metrics.h"

#include <algorithm>

#include "diagnose/report/prometheus.h"
#include "platform/log.h"
#include "platform/process.h"
#include "record/run_folder.h"

namespace tg::diagnose {
namespace {

constexpr MetricFamily kCalls{"calls_total", "Calls that truegemm saw."};
constexpr MetricFamily kCovered{"covered_calls_total", "Calls by how well they were checked."};
constexpr MetricFamily kChecked{"checked_calls_total", "Calls that were checked."};
constexpr MetricFamily kFindings{"findings_total", "Calls with a finding, by its kind."};
constexpr MetricFamily kRepairs{"repairs_total", "Wrong results that were replaced by right ones."};
constexpr MetricFamily kRouted{"routed_calls_total", "Calls that --fast sent to another backend."};
constexpr MetricFamily kSaved{"saved_seconds",
                              "Time that --fast saved. It is negative for a loss."};
constexpr MetricFamily kRunning{"running", "1 while the program runs, and 0 once it has ended."};
constexpr MetricFamily kUpdated{"updated_timestamp_seconds",
                                "When this run's metrics were written."};

using Labels = Metrics::Labels;

Labels with(Labels labels, const char* name, std::string_view value) {
  labels[name] = value;
  return labels;
}

void add_process(const Report& process, const std::string& run, Metrics& metrics) {
  const auto labels_of = [&](const std::string& gpu) { return with(gpu_labels(gpu), "run", run); };
  const Labels own = labels_of(process.processes.empty() ? "" : process.processes[0].gpu);
  const auto add = [&](const MetricFamily& family, const Labels& labels, uint64_t count) {
    metrics.add(family, labels, static_cast<double>(count));
  };
  add(kCalls, own, process.total(Counter::calls));
  add(kChecked, own, process.checked());
  add(kRepairs, own, process.total(Counter::repaired));
  add(kRouted, own, process.total(Counter::routed));
  metrics.add(kSaved, own, process.saved_seconds());
  for (const CoverageInfo& coverage : kCoverage) {
    if (const uint64_t count = process.total(coverage.name); count > 0)
      add(kCovered, with(own, "coverage", coverage.name), count);
  }
  // Prometheus sees an increase only in a series that it knew before.
  for (const std::string_view kind : kKindNames) add(kFindings, with(own, "kind", kind), 0);
  for (const ReportedFinding& found : process.findings) {
    // An overflow that a loss scaler may recover from would make a counter go down again.
    if (found.finding.may_recover) continue;
    add(kFindings, with(labels_of(found.finding.device), "kind", name(found.finding.fault.kind)),
        1 + found.repeats + found.others_of_its_kind);
  }
}

}  // namespace

Status RunMetrics::write(bool is_running) {
  const std::string run = folder_.filename();
  Metrics metrics;
  add_process({}, run, metrics);
  for (const std::filesystem::path& log : find_process_logs(folder_)) {
    if (of_other_hosts_.contains(log)) continue;
    const Report process = read_one_process(log);
    if (process.processes.empty()) continue;
    if (process.processes[0].host == host_name()) {
      add_process(process, run, metrics);
    } else {
      of_other_hosts_.insert(log);
    }
  }
  metrics.add(kRunning, {{"run", run}}, is_running ? 1 : 0);
  metrics.add(kUpdated, {{"run", run}}, 1e-9 * static_cast<double>(wall_clock_ns()));
  return metrics.write(path_);
}

void RunMetrics::write_if_due() {
  constexpr int64_t kSecond = 1'000'000'000;
  const int64_t start = steady_ns();
  if (start < due_ns_) return;
  if (const Status status = write(true); !status.ok()) say_once(status.message());
  due_ns_ = start + std::clamp(200 * (steady_ns() - start), kSecond, 60 * kSecond);
}

}  // namespace tg::diagnose
