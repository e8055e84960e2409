// Keeps a file of metrics up to date while a run goes on. It reads the run's folder, so the
// program's processes do no work for it. Only this host's processes count.
#pragma once

#include <filesystem>
#include <set>

#include "core/status.h"

namespace tg::diagnose {

class RunMetrics {
 public:
  RunMetrics(std::string path, std::filesystem::path folder)
      : path_(std::move(path)), folder_(std::move(folder)) {}

  Status write(bool is_running);
  // Writes at most once a second, and less often if reading the run takes long.
  void write_if_due();

 private:
  std::string path_;
  std::filesystem::path folder_;
  std::set<std::filesystem::path> of_other_hosts_;
  int64_t due_ns_ = 0;
};

}  // namespace tg::diagnose
