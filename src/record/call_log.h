// The line for each call that --hash and --profile ask for. docs/formats.md has the columns.
#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "core/status.h"

namespace tg {

struct LoggedCall {
  int64_t call = 0;
  int64_t thread = 0;
  std::string problem;
  std::string kernel;
  int64_t threads = 0;  // The library's, if that is known.
  std::string place;    // FILE:LINE
  std::string label;
  std::string layer;
  int64_t start_ns = 0;  // On the host, since the Unix epoch.
  int64_t end_ns = 0;
  std::string gpu;  // Empty for a call on the CPU.
  int64_t stream = 0;
  int64_t gpu_start_ns = 0;  // By that GPU's clock; 0 if it was not timed.
  int64_t gpu_end_ns = 0;
  std::string a, b, rest, d;  // Its hashes, or nothing.
};

class CallLog {
 public:
  // With an empty path it keeps nothing.
  explicit CallLog(std::string path) : path_(std::move(path)) {}

  void add(const LoggedCall& call);
  void flush();

 private:
  void write_out();

  std::mutex mutex_;
  std::string path_;
  std::string unwritten_;
  int64_t lines_ = 0;
  int64_t written_ns_ = 0;
};

// In the order of their numbers. It stops at a damaged line, and adds a warning.
Result<std::vector<LoggedCall>> parse_call_log(std::string_view csv, std::string& warning);

}  // namespace tg
