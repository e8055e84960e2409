// The log that hipBLASLt's NaN scanner writes, and that its users' scripts read. docs/scanner.md
// describes it.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <string>

#include "core/settings.h"
#include "record/report.h"

namespace tg {

class ScannerLog {
 public:
  // A forked child adds to a file that its parent began.
  ScannerLog(const Settings& settings, const ProcessId& process, bool forked);

  bool logs_calls() const { return (settings_.log_mask & ~kErrors) != 0; }
  // Whether anything else on stderr would shift the lines that scripts count.
  bool counts_on_stderr() const { return has(kBench) && path_.empty(); }

  // These two number the call, so that line N is the bench line of call N whatever the threads do.
  uint64_t call(Counts& counts, const char* routine, const Gemm& gemm, const std::string& kernel);
  uint64_t unknown_call(Counts& counts, const char* routine, const std::string& why);

  void failure(uint64_t call, const Status& status);

  bool wants_finding() const {
    return settings_.check_numerics != "off" && findings_ < kMostFindings;
  }
  void finding(const Finding& finding, const std::string& kernel);

  // At a drain and at exit: under `info`, says so if the calls since the last time were clean.
  void end_window(const Totals& totals);
  // At exit.
  void profile();

 private:
  enum Mask : int64_t {
    kErrors = 1,
    kTrace = 2,
    kHints = 4,
    kInfo = 8,
    kApi = 16,
    kBench = 32,
    kProfile = 64,
    kProfileWithKernels = 128
  };
  static constexpr int kMostFindings = 1000;

  bool has(int64_t bits) const { return (settings_.log_mask & bits) != 0; }
  std::string tagged(std::string_view tag, std::string_view message) const;
  std::string first_sight(uint64_t call, const Gemm& gemm, const std::string& kernel) const;
  std::string sampling_text(const Finding& finding) const;
  void write(const std::string& lines);

  const Settings& settings_;
  std::string path_;  // Empty for stderr.
  std::mutex mutex_;
  std::atomic<int> findings_ = 0;
  uint64_t window_calls_ = 0;  // At the end of the last window, as are the next two.
  uint64_t window_checked_ = 0;
  int window_findings_ = 0;
  // By a profile line's fields and its kernel.
  std::map<std::pair<std::string, std::string>, uint64_t> profile_;
  uint64_t unprofiled_ = 0;
};

}  // namespace tg
