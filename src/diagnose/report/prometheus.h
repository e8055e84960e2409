// Writes metrics in Prometheus's text format, for node_exporter's textfile collector.
#pragma once

#include <map>
#include <string>

#include "core/status.h"

namespace tg::diagnose {

struct MetricFamily {
  std::string_view name;  // Without the prefix "truegemm_". That of a counter ends with "_total".
  std::string_view help;
};

class Metrics {
 public:
  using Labels = std::map<std::string, std::string>;

  // Amounts with the same labels are summed.
  void add(const MetricFamily& family, const Labels& labels, double amount);

  // A reader sees the old file or the new one, and never a part.
  Status write(const std::string& path) const;

 private:
  struct Family {
    std::string_view help;
    std::map<Labels, double> samples;
  };
  std::map<std::string_view, Family> families_;
};

// Returns the labels by which dcgm-exporter names the GPU at that PCI address. For the empty
// address, which stands for the CPU, their values are empty.
Metrics::Labels gpu_labels(const std::string& address);

}  // namespace tg::diagnose
