// The commands of the `truegemm` executable. Each is a plain function of its options, so that only
// main.cpp and diagnosis_flags.cpp depend on the parser of the command line.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/status.h"

namespace tg::cli {

// The exit status, or a failure that main() prints and turns into status 2.
using Outcome = Result<int>;

inline constexpr const char* kDefaultOut = "truegemm-out";

struct RunOptions {
  std::map<std::string, std::string> settings;  // The environment variables that flags set.
  std::vector<std::string> command;
  // If it is not 0, the exit status of a run with a finding or with no check.
  int error_status = 0;
  std::string metrics;
};
Outcome run(const RunOptions& options);

struct ReportOptions {
  std::string folder = kDefaultOut;
  bool json = false;
  bool all = false;
  std::string html;
  std::string junit;
  std::string suppressions;
  std::string write_suppressions;
  int error_status = 0;  // As for `run`.
  std::string trace;
  int64_t call = 0;  // If positive, print only the commands that profile this call.
};
Outcome report(const ReportOptions& options);

struct DiffOptions {
  std::string one;
  std::string other;
  bool json = false;
};
Outcome diff(const DiffOptions& options);

struct ExplainOptions {
  std::vector<std::string> words;
};
Outcome explain(const ExplainOptions& options);

struct InfoOptions {
  bool settings_reference = false;
};
Outcome info(const InfoOptions& options);

struct CaseOptions {
  std::map<std::string, std::string> flags;  // The flags that describe a single problem.
  std::string from;
  std::vector<std::string> groups;
  bool cpu = false;
  int workspace_mb = 32;
};

struct BenchOptions {
  CaseOptions cases;
  std::vector<std::string> backends;
  bool graph = false;
  bool fast_accumulation = false;
  bool csv = false;
  bool json = false;
  int sm_count_target = 0;
  int cotenant = -1;  // The number of SMs that the cotenant holds, or -1 for no cotenant.
  int cotenant_cluster = 1;
  double cotenant_burst_ms = 0;
  int rounds = 7;
  double round_ms = 10;
};
Outcome bench(const BenchOptions& options);

struct TuneOptions {
  CaseOptions cases;
  std::string out;
};
Outcome tune(const TuneOptions& options);

// Prints the first few to stderr, or all of them.
void say_warnings(const std::vector<std::string>& warnings, bool all);

// Writes a line to stdout, and flushes it.
void print(std::string_view line);

}  // namespace tg::cli
