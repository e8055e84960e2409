// Writes and parses the JSON of run folders and of `report --json`. docs/formats.md describes it.
#pragma once

#include <string>
#include <string_view>

#include "record/report.h"

namespace tg {

// The version of both formats.
inline constexpr int kRunFormat = 1;
// It goes up when fields are added, which a reader of an earlier revision passes over.
inline constexpr int kRunRevision = 2;

struct RunHeader {
  int64_t started_ns = 0;
  std::vector<std::string> command;
};

// Each of these returns one line, with its newline.
std::string json_line(const RunHeader& header);
std::string json_line(const ProcessId& process);
std::string json_line(const Finding& finding);
std::string json_line(const LayerNan& nan);

Result<RunHeader> parse_run_header(std::string_view line);
Result<ProcessId> parse_process(std::string_view line);
Result<Finding> parse_finding(std::string_view line);
// It leaves LayerNan::process unset. The process's log, beside that file, has it.
Result<LayerNan> parse_layer_nan(std::string_view line);

// Returns the finding as the C API hands it out, with whole paths and with its text.
std::string json_for_program(const Finding& finding);

// Returns the word as a JSON string, quoted and escaped.
std::string json_string(std::string_view word);

// Returns the bytes with U+FFFD for whatever is not UTF-8.
std::string as_valid_utf8(std::string_view bytes);

// The paths in the result are relative to `folder`.
std::string report_json(const Report& report, const std::string& folder);

}  // namespace tg
