// Every TRUEGEMM_* variable. The parser, the options of `run`, `info` and the settings reference
// all come from the one table in settings.cpp, which also says what each field below means.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/status.h"

namespace tg {

// A part of a whole, written as 1% or 0.01. 0 means that it was not set.
struct Fraction {
  int64_t parts_per_million = 0;
};

struct Settings {
  std::string out;
  std::string run_id;
  bool fast = false;
  bool no_check = false;
  bool repair = false;
  bool fail = false;
  std::string suppressions;
  Fraction budget;
  bool hash = false;
  bool profile = false;
  bool layers = false;
  bool ops = false;
  bool quiet_exit = false;
  bool split_f32 = true;
  std::string stream_k = "auto";
  std::string adaptive = "auto";
  int64_t adaptive_probe_every = 8;
  int64_t adaptive_tiny_mflops = 256;
  int64_t adaptive_probe_window = 3;
  int64_t adaptive_log = 0;
  int64_t adaptive_force = 0;
  bool adaptive_force_probe = false;
  bool deterministic = false;
  bool explain = false;
  std::string backend;
  std::string disable;
  std::string tuning = "use";
  std::string tuning_file;
  int64_t tuning_ms = 30;
  int64_t tuning_calls = 100;
  std::string libraries;
  int64_t threads = 0;
  int64_t scratch_mb = 256;
  int64_t copy_limit_mb = 64;
  int64_t captures = 3;
  int64_t run_captures = 24;
  int64_t capture_mb = 64;
  int64_t gpu_capture_mb = 16;
  int64_t gpu_check_mb = 64;
  int64_t gpu_hold_ms = 20;
  bool gpu_overlap = true;
  int64_t exit_wait_s = 10;
  std::string check_numerics = "off";
  int64_t scan_every = 1;
  int64_t scan_from = 1;
  int64_t scan_until = 0;
  bool stop_on_first = false;
  int64_t log_mask = 0;
  std::string log_file;

  bool uses_hipblaslt_names = false;  // Some variable was given with hipBLASLt's prefix.

  bool fails_on_faults() const { return fail || check_numerics == "fail"; }
};

struct Setting {
  std::string_view name;  // The environment variable.
  std::string_view flag;  // The option of `truegemm run`, if there is one.
  std::variant<bool Settings::*, int64_t Settings::*, Fraction Settings::*, std::string Settings::*>
      field;
  std::string_view choices;  // The values that a string may have, as "a|b=alias|c". Empty for any.
  std::string_view help;
  bool of_scanner = false;  // It belongs to the NaN scanner, so hipBLASLt has it too.
  int64_t least = 0;        // The smallest value that a number may have.
};

inline constexpr std::string_view kSettingPrefix = "TRUEGEMM_";

std::span<const Setting> setting_table();

Status assign(const Setting& setting, std::string_view value, Settings& settings);
std::string value_text(const Setting& setting, const Settings& settings);

struct ParsedSettings {
  Settings settings;
  std::vector<std::string> warnings;  // Unknown names, bad values and contradictions.
};

// Reads a null-terminated list of NAME=VALUE, such as `environ`. `with_hipblaslt` lets the
// scanner's settings have hipBLASLt's prefix too.
ParsedSettings parse_settings(const char* const* environment, bool with_hipblaslt = true);

}  // namespace tg
