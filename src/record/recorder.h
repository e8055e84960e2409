// One process's record: its counts, and its findings on stderr and in the run folder.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/settings.h"
#include "record/capture.h"
#include "record/history.h"
#include "record/report.h"

namespace tg {

// Only counts(), history() and note_problem() are for concurrent threads.
class Recorder {
 public:
  // Makes the process's files if the settings name a folder. Failing that, it warns once.
  explicit Recorder(const Settings& settings);

  Counts& counts() { return counts_; }
  History& history() { return history_; }
  const ProcessId& process() const { return process_; }
  // Of its files' paths. Empty if it has none.
  const std::string& stem() const { return stem_; }

  // Adds it to the run's list for `tune --from`, if it is new.
  void note_problem(const Gemm& gemm);

  // Whether record() would do more than count it.
  bool would_list(const Finding& finding) const;
  // A bit for each Kind.
  uint32_t kinds_to_capture() const;

  // Counts it, and lists it unless enough like it have been. Once this returns, the finding
  // survives the death of the process. One that may recover is set aside, and is not printed.
  void record(Finding& finding, const Capture* capture, bool print);
  // More of the same, from the replays of a graph.
  void count_repeats(const Finding& finding, uint64_t repeats);

  // Prints and stores it, if it is the process's first.
  void record(const LayerNan& nan);

  // What was set aside was a recovered episode, and leaves nothing but a count.
  void withdraw();
  // Or else it stands. Returns its findings.
  std::vector<Finding> uphold(bool lasting, bool print);

  // Those of the libraries that are loaded now.
  void note_blind_spots();
  std::string summary() const;

 private:
  // For each kind apart, so that a flood of NaNs cannot crowd out a wrong result.
  struct Quota {
    int listed = 0;
    int64_t captures = 0;
    int histories = 0;
  };

  Status open_files(const Settings& settings);
  void warn(const Status& status);
  void name_files(Finding& finding, bool has_capture);
  void write_files(Finding& finding, const Capture* capture);
  void list(const Finding& finding, bool print);
  void forget_set_aside();

  ProcessId process_;
  int64_t most_captures_;
  std::map<std::string, std::string> variables_;
  Counts counts_;
  History history_;
  std::string stem_;
  bool failed_ = false;  // A write has, so no more is tried than the findings' lines.
  std::map<std::string, int> listed_by_problem_;
  std::array<Quota, kKindNames.size()> quotas_{};
  std::optional<LayerNan> layer_nan_;

  // The hashes of those on that list. A problem that finds its places all taken is left off.
  std::array<std::atomic<uint64_t>, 4096> problems_{};

  std::vector<Finding> set_aside_;
  std::array<uint64_t, kKindNames.size()> set_aside_counts_{};
  uint64_t withdrawals_ = 0;
  int64_t last_set_aside_files_ns_ = 0;
};

}  // namespace tg
