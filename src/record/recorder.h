// Records what one process has found: its counts, and its findings on stderr and in the run folder.
//
// Every finding is counted, but only a limited number are listed, which means written to the
// process's log with their capture and history. The limits keep a program that gives a NaN at every
// call from filling the disk. Only the first finding of each incident is printed.
//
// A finding of an open episode (check/episodes.h) is held back. It goes to a file of its own, so it
// survives a crash, and is later either discarded or listed.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/settings.h"
#include "platform/claims.h"
#include "record/capture.h"
#include "record/history.h"
#include "record/incident_tracker.h"
#include "record/report.h"

namespace tg {

// Only counts(), history() and note_problem() may be called by several threads at once.
class Recorder {
 public:
  // Creates the process's files if the settings name a folder. If that fails, it warns once.
  explicit Recorder(const Settings& settings);

  Counts& counts() { return counts_; }
  History& history() { return history_; }
  const ProcessId& process() const { return process_; }
  // The common start of the paths of its files, or empty if it has no files.
  const std::string& stem() const { return stem_; }

  // Adds the problem to the run's list for `tune --from`, unless it is there already. `library` is
  // the path of the program's BLAS, or empty if the call was not one of a BLAS.
  void note_problem(const Gemm& gemm, const char* routine, std::string_view library);

  // Takes the PCI address of a GPU that the process uses. Only one thread at a time may call it.
  void note_gpu(const std::string& address);

  // Returns false if record() will only count the finding, which spares the caller some work.
  bool may_list(const Finding& finding) const;
  // Returns a mask with a bit set for each Kind whose quota of captures is not used up.
  uint32_t kinds_to_capture() const;

  // Counts the finding, and lists it unless enough similar ones have been listed. Once this
  // returns, the finding survives the death of the process. One that may recover is held back
  // instead, and is not printed. A graph's replays may have had the same fault `repeats` more
  // times.
  void record(Finding& finding, const ShapeKey& problem, const Capture* capture, uint64_t repeats,
              bool print);
  // The next finding then begins an incident, and is printed.
  void forget_incidents();

  // Prints and stores the layers between which a NaN appeared, only once in a process.
  void record(const LayerNan& nan, bool print);

  // The episode has recovered, so its findings are deleted and only a count of them remains.
  void discard_held_back();
  // Lists the findings that were held back, and returns them. `lasting` is true if the episode is
  // known not to recover, and false if the process is ending while it is open.
  std::vector<Finding> list_held_back(bool lasting, bool print);

  // Counts the blind spots of the libraries that are loaded now.
  void note_blind_spots();
  void note_lapack_on_host() { has_called_lapack_.store(true, std::memory_order_relaxed); }
  std::string summary() const;

 private:
  // Each Kind has its own quota, so that many NaNs cannot crowd out a wrong result.
  struct Quota {
    int listed = 0;
    int64_t captures = 0;
    int histories = 0;
    int printed = 0;
  };
  struct Similar {
    int listed = 0;
    uint64_t last_call = 0;  // That of the last one that was listed.
  };
  struct HeldBack {
    Finding finding;
    uint64_t problem;  // The hash of its ShapeKey.
  };

  Status open_files(const Settings& settings);
  ProcessId note_placement();
  void warn(const Status& status);
  bool would_list(const Finding& finding, bool begins_incident) const;
  bool claim_file(std::string_view name, const Finding& finding, int64_t most);
  void name_files(Finding& finding, bool has_capture);
  void write_files(Finding& finding, const Capture* capture);
  void list(const Finding& finding);
  void print_incident(const Finding& finding);
  void clear_held_back();

  ProcessId process_;
  int64_t most_captures_;
  int64_t most_captures_in_run_;
  std::map<std::string, std::string> variables_;
  Counts counts_;
  History history_;
  std::string stem_;
  Claims claims_;
  IncidentTracker incidents_;
  bool has_forgotten_incidents_ = false;
  std::atomic<bool> has_called_lapack_ = false;  // On the host.
  // Whether a write has failed. From then on, no capture or history is written.
  bool failed_ = false;
  std::map<std::string, Similar> listed_by_similarity_;
  std::array<Quota, kKindNames.size()> quotas_{};
  std::optional<LayerNan> layer_nan_;

  // A hash table of the problems that note_problem() has written. A problem that finds no free slot
  // in a few attempts is left off the list.
  std::array<std::atomic<uint64_t>, 4096> problems_{};

  std::vector<HeldBack> held_back_;
  std::vector<std::pair<std::string, int64_t>> held_back_claims_;
  std::array<uint64_t, kKindNames.size()> held_back_counts_{};
  // These two limit how often an episode gets a capture and a history.
  uint64_t recovered_episodes_ = 0;
  int64_t last_episode_files_ns_ = 0;
};

}  // namespace tg
