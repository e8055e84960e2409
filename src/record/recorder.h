// One process's record: its counts, and its findings on stderr and in the run folder.
#pragma once

#include <map>
#include <mutex>
#include <string>

#include "core/settings.h"
#include "record/report.h"

namespace tg {

class Recorder {
 public:
  // Makes the process's files if the settings name a folder. Failing that, it warns once.
  explicit Recorder(const Settings& settings);

  Counts& counts() { return counts_; }

  // Counts it, and lists it unless enough like it have been. Once this returns, the finding
  // survives the death of the process.
  void record(const Finding& finding, bool print);

  std::string summary() const;

 private:
  Status open_files(const Settings& settings);
  void warn(const Status& status);

  ProcessId process_;
  Counts counts_;
  std::mutex mutex_;
  std::string log_path_;  // Empty if there is none, or it has failed.
  std::map<std::string, int> listed_by_problem_;
  std::array<int, kKindNames.size()> listed_by_kind_{};
};

}  // namespace tg
