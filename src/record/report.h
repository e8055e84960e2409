// A Report holds what is known of one run, with all its processes merged. The functions below put
// it into words.
#pragma once

#include <string>
#include <vector>

#include "platform/terminal.h"
#include "record/counts.h"
#include "record/profile.h"

namespace tg {

// Clocks are compared through a file's modification time. That is only as fine as the operating
// system's tick, and may have crossed a network, so smaller differences mean nothing.
inline constexpr int64_t kClockUncertaintyNs = 20'000'000;

struct ProcessId {
  int rank = 0;
  int64_t pid = 0;
  std::string host;
  int ranks = 0;              // The number of ranks in the job, or 0 if its launcher did not say.
  int64_t clock_lead_ns = 0;  // How far this process's clock is ahead of the file system's.
  int64_t started_ns = 0;     // When it made its first call, or 0 if that was not recorded.
  std::string gpu;            // The PCI address of the GPU that it used, if it used just one.

  // Returns that lead, or 0 if it is too small to be told from the error of measuring it.
  int64_t trusted_lead_ns() const {
    return std::abs(clock_lead_ns) < kClockUncertaintyNs ? 0 : clock_lead_ns;
  }
};

struct ReportedFinding {
  Finding finding;
  ProcessId process;
  uint64_t bad_calls = 0;    // How many calls of its process gave a NaN or an Inf.
  size_t process_index = 0;  // In Report::processes. A pid may recur in a run.
  uint64_t repeats = 0;      // The findings just like it that were only counted.
  // The last listed finding of each kind also stands for those of which only the kind is known.
  uint64_t others_of_its_kind = 0;
};

// The two layers between which the scans of a model's outputs first found a NaN.
struct LayerNan {
  std::string last_clean;  // Empty if no layer came before.
  std::string first_bad;
  int64_t seen_ns = 0;
  ProcessId process;
};

// A problem that was in the sampled window of several runs.
struct Recurrence {
  std::string problem;
  std::string kernel;
  uint64_t runs = 0;
};

struct Report {
  std::string run;  // The name of the run's folder.
  std::vector<std::string> command;
  std::vector<ProcessId> processes;
  Totals totals;
  std::vector<ReportedFinding> findings;  // Earliest first.
  std::vector<LayerNan> layer_nans;       // Earliest first.
  std::vector<std::string> warnings;      // They name the files that could be read only in part.
  std::vector<Recurrence> recurring;
  uint64_t sampled_runs = 0;  // The number of runs whose windows were compared for `recurring`.
  std::vector<ProfileRow> profile;
  std::string no_roof;  // Says why some rows of the profile have no roofline.

  uint64_t total(std::string_view name) const;
  uint64_t total(Counter counter) const {
    return total(kCounterNames[static_cast<size_t>(counter)]);
  }
  bool uses_pytorch() const { return total("unseen_pytorch") > 0; }
  uint64_t checked() const;
  bool checked_anything() const { return checked() + total(Counter::operators_scanned) > 0; }
  // Returns the share of flops that were checked, among the calls that were understood and meant to
  // be checked. It is 1 if there were no such calls.
  double checked_share() const;
  // Returns the share of the processes' time that the calls took, if the run has a profile.
  std::optional<double> seen_share() const;
  // Returns how many calls have no verdict, because their process ended first or is still running.
  uint64_t awaiting_verdict() const;
  // The time that --fast saved, by one basis or in all. It is negative for a loss.
  double saved_seconds(const SavingBasisInfo& basis) const;
  double saved_seconds() const;
  // Returns how many routed calls were never compared with the program's library.
  uint64_t uncompared_calls() const;
  uint64_t faults() const;
  uint64_t unlisted_faults() const;
};

// These return text for people to read, without a final newline.
std::string layer_nan_text(const LayerNan& nan);
std::string summary_text(const Report& report, const Style& style = {});

}  // namespace tg
