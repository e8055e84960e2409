#include "core/settings.h"

#include <algorithm>
#include <numeric>

namespace tg {
namespace {

const Setting kTable[] = {
    {"TRUEGEMM_OUT", "--out", &Settings::out, "",
     "Folder that holds a folder for each run. `run` uses truegemm-out unless told otherwise."},
    {"TRUEGEMM_FAST", "--fast", &Settings::fast, "",
     "Send a call to another backend where that is faster than the program's library."},
    {"TRUEGEMM_NO_CHECK", "--no-check", &Settings::no_check, "",
     "Count calls, but do not check them."},
    {"TRUEGEMM_DETERMINISTIC", "--deterministic", &Settings::deterministic, "",
     "Choose by rule alone, and only backends that give the same bits on every run."},
    {"TRUEGEMM_BACKEND", "", &Settings::backend, "",
     "The backend that --fast and the C API take wherever it can run the call."},
    {"TRUEGEMM_DISABLE", "", &Settings::disable, "",
     "Backends to leave out, with commas between them."},
    {"TRUEGEMM_EXPLAIN", "", &Settings::explain, "", "Print where each new problem goes, and why."},
    {"TRUEGEMM_TUNING", "", &Settings::tuning, "off|use|tune",
     "Whether to use saved tuning results, and whether to tune each new problem."},
    {"TRUEGEMM_TUNING_FILE", "", &Settings::tuning_file, "",
     "Where they are saved. By default truegemm/tuning.csv in the user's cache folder."},
    {"TRUEGEMM_TUNING_MS", "", &Settings::tuning_ms, "",
     "Milliseconds for which the tuner runs a candidate."},
    {"TRUEGEMM_TUNING_CALLS", "", &Settings::tuning_calls, "",
     "Calls that it makes of a candidate."},
    {"TRUEGEMM_LIBRARIES", "", &Settings::libraries, "",
     "Paths of BLAS libraries or of oneDNN to use as backends, with colons between them."},
    {"TRUEGEMM_THREADS", "", &Settings::threads, "",
     "Threads of the `cpu` backend. 0 follows the affinity, the cgroup's quota and OMP_NUM_THREADS "
     "and its kin."},
    {"TRUEGEMM_STREAM_K", "", &Settings::stream_k, "auto|on|off",
     "Whether the Hopper kernels divide a tile's k-steps among blocks."},
    {"TRUEGEMM_SCRATCH_MB", "", &Settings::scratch_mb, "",
     "GPU memory that --fast reserves in each context, in MiB."},
    {"TRUEGEMM_COPY_LIMIT_MB", "", &Settings::copy_limit_mb, "",
     "Largest C, in MiB, that the CPU check copies before a call overwrites it."},
    {"TRUEGEMM_EXIT_WAIT_S", "", &Settings::exit_wait_s, "",
     "Seconds to wait at exit for the GPU's last verdicts."},
    {"TRUEGEMM_RUN_ID", "", &Settings::run_id, "",
     "Name of this run's folder. Processes that are given the same one make one run."},
    {"TRUEGEMM_QUIET_EXIT", "", &Settings::quiet_exit, "",
     "Print no summary when a process exits. `run` sets it, and prints one for all processes."},
};

// Keeps MiB and seconds far from overflow when they are scaled.
constexpr int64_t kLargestNumber = 1'000'000;

Status parse_into(std::string_view value, std::string_view /*choices*/, bool& field) {
  const std::string word = lower_case(value);
  const bool on = word == "1" || word == "on" || word == "true" || word == "yes";
  const bool off = word == "0" || word == "off" || word == "false" || word == "no";
  if (!on && !off) return invalid("expected 1 or 0");
  field = on;
  return {};
}

Status parse_into(std::string_view value, std::string_view /*choices*/, int64_t& field) {
  const std::optional<int64_t> number = parse_integer(value);
  if (!number || *number < 0 || *number > kLargestNumber) {
    return invalid("expected a whole number from 0 to {}", kLargestNumber);
  }
  field = *number;
  return {};
}

Status parse_into(std::string_view value, std::string_view choices, std::string& field) {
  if (choices.empty()) {
    field = value;
    return {};
  }
  const std::vector<std::string> words = split(choices, '|');
  const auto word = std::find(words.begin(), words.end(), lower_case(value));
  if (word == words.end()) return invalid("expected {}", choices);
  field = *word;
  return {};
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replace = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replace, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

std::string unknown_setting(std::string_view name, const Setting& nearest) {
  constexpr size_t kPlausibleTypos = 3;
  return text("{} is not a setting; {}", name,
              edit_distance(name, nearest.name) <= kPlausibleTypos
                  ? text("did you mean {}?", nearest.name)
                  : "`truegemm info` lists them");
}

}  // namespace

std::span<const Setting> setting_table() { return kTable; }

Status assign(const Setting& setting, std::string_view value, Settings& settings) {
  return std::visit([&](auto field) { return parse_into(value, setting.choices, settings.*field); },
                    setting.field);
}

std::string value_text(const Setting& setting, const Settings& settings) {
  if (const auto* flag = std::get_if<bool Settings::*>(&setting.field)) {
    return settings.**flag ? "1" : "0";
  }
  return std::visit([&](auto field) { return text("{}", settings.*field); }, setting.field);
}

ParsedSettings parse_settings(const char* const* environment) {
  ParsedSettings parsed;
  bool vendor_is_deterministic = false;
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    const std::string_view entry = *environment;
    const size_t equals = entry.find('=');
    // PyTorch has its users set this when they want the same bits on every run.
    if (entry.starts_with("CUBLAS_WORKSPACE_CONFIG=:")) vendor_is_deterministic = true;
    if (!entry.starts_with(kSettingPrefix) || equals == std::string_view::npos) continue;
    const std::string_view name = entry.substr(0, equals);
    const std::string_view value = entry.substr(equals + 1);
    const Setting& nearest = *std::min_element(
        std::begin(kTable), std::end(kTable), [&](const Setting& x, const Setting& y) {
          return edit_distance(name, x.name) < edit_distance(name, y.name);
        });
    if (nearest.name != name) {
      parsed.warnings.push_back(unknown_setting(name, nearest));
    } else if (!value.empty()) {
      const Status status = assign(nearest, value, parsed.settings);
      if (!status.ok())
        parsed.warnings.push_back(text("{} is ignored: {}", entry, status.message()));
    }
  }
  parsed.settings.deterministic = parsed.settings.deterministic || vendor_is_deterministic;
  return parsed;
}

}  // namespace tg
