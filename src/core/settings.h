// Every TRUEGEMM_* variable. The parser, the options of `run`, `info` and the settings reference
// all come from the one table.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/status.h"

namespace tg {

struct Settings {
  std::string out;
  std::string run_id;
  bool fast = false;
  bool no_check = false;
  bool quiet_exit = false;
  std::string stream_k = "auto";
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
  int64_t exit_wait_s = 10;
};

struct Setting {
  std::string_view name;  // Of the variable.
  std::string_view flag;  // Of `truegemm run`, if it has one.
  std::variant<bool Settings::*, int64_t Settings::*, std::string Settings::*> field;
  std::string_view choices;  // "a|b|c", for a string that is not free.
  std::string_view help;
};

inline constexpr std::string_view kSettingPrefix = "TRUEGEMM_";

std::span<const Setting> setting_table();

Status assign(const Setting& setting, std::string_view value, Settings& settings);
std::string value_text(const Setting& setting, const Settings& settings);

struct ParsedSettings {
  Settings settings;
  std::vector<std::string> warnings;  // Unknown names, and bad values that kept their defaults.
};

// Reads a null-terminated list of NAME=VALUE, such as `environ`.
ParsedSettings parse_settings(const char* const* environment);

}  // namespace tg
