#include "core/settings.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace tg {
namespace {

constexpr Setting kTable[] = {
    {"TRUEGEMM_OUT", "--out", &Settings::out, "",
     "Folder that holds a folder for each run. `run` uses truegemm-out unless told otherwise."},
    {"TRUEGEMM_FAST", "--fast", &Settings::fast, "",
     "Send a call to another backend where that is faster than the program's library."},
    {"TRUEGEMM_NO_CHECK", "--no-check", &Settings::no_check, "",
     "Count calls, but do not check them."},
    {"TRUEGEMM_REPAIR", "--repair", &Settings::repair, "",
     "Replace a wrong result before the program reads it."},
    {"TRUEGEMM_FAIL", "--fail", &Settings::fail, "",
     "End the whole job with status 3 at the first wrong result or lasting NaN."},
    {"TRUEGEMM_SUPPRESSIONS", "--suppressions", &Settings::suppressions, "",
     "A CSV file of the findings that are expected. They are only counted."},
    {"TRUEGEMM_BUDGET", "--budget", &Settings::budget, "",
     "Share of the run time, such as 1%, to which sampling holds the cost of the checks."},
    {"TRUEGEMM_DETERMINISTIC", "--deterministic", &Settings::deterministic, "",
     "Choose by rule alone, and only backends that give the same bits on every run."},
    {"TRUEGEMM_HASH", "--hash", &Settings::hash, "",
     "Log a hash of each call's inputs and output, for `truegemm diff`."},
    {"TRUEGEMM_PROFILE", "--profile", &Settings::profile, "",
     "Time and log every call, checked or not, for `truegemm report --trace`."},
    {"TRUEGEMM_LAYERS", "--layers", &Settings::layers, "",
     "Name the PyTorch module in each finding and in the profile."},
    {"TRUEGEMM_OPS", "--ops", &Settings::ops, "",
     "Follow every PyTorch operator on the CPU, to name the line that made a NaN, and show the "
     "errors that a program keeps NumPy from printing. It includes --layers."},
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
     "Threads of the `cpu` backend and the CPU checks. 0 follows the affinity, the cgroup's quota "
     "and OMP_NUM_THREADS and its kin."},
    {"TRUEGEMM_SPLIT_F32", "", &Settings::split_f32, "",
     "Let the Hopper kernels run f32 and complex64 products, by splitting them into 16-bit parts."},
    {"TRUEGEMM_STREAM_K", "", &Settings::stream_k, "auto|on|off",
     "Whether the Hopper kernels divide a tile's k-steps among blocks."},
    {"TRUEGEMM_ADAPTIVE_SM_COUNT", "", &Settings::adaptive, "auto|on=1=true=yes|off=0=false=no",
     "Measure the GPU's free SMs, and adapt to them. `auto` follows --fast."},
    {"TRUEGEMM_ADAPTIVE_SM_COUNT_PROBE_EVERY", "", &Settings::adaptive_probe_every, "",
     "Launches from one probe to the next, at least.", false, 1},
    {"TRUEGEMM_ADAPTIVE_SM_COUNT_TINY_MFLOPS", "", &Settings::adaptive_tiny_mflops, "",
     "A call with fewer million operations never probes."},
    {"TRUEGEMM_ADAPTIVE_SM_COUNT_PROBE_WINDOW", "", &Settings::adaptive_probe_window, "",
     "Readings that must agree before the hint moves.", false, 1},
    {"TRUEGEMM_ADAPTIVE_SM_COUNT_LOG", "", &Settings::adaptive_log, "",
     "1 prints the settings, hints, failures and re-selections; 2 each reading too."},
    {"TRUEGEMM_ADAPTIVE_SM_COUNT_FORCE", "", &Settings::adaptive_force, "",
     "Take this many SMs for the hint; 0 measures it."},
    {"TRUEGEMM_ADAPTIVE_SM_COUNT_FORCE_PROBE", "", &Settings::adaptive_force_probe, "",
     "Probe although the hint is forced."},
    {"TRUEGEMM_SCRATCH_MB", "", &Settings::scratch_mb, "",
     "GPU memory that --fast reserves in each context, in MiB."},
    {"TRUEGEMM_COPY_LIMIT_MB", "", &Settings::copy_limit_mb, "",
     "Most MiB of inputs that are copied before a call overwrites them."},
    {"TRUEGEMM_CAPTURES", "", &Settings::captures, "",
     "Captures that a process writes for each kind of finding."},
    {"TRUEGEMM_RUN_CAPTURES", "", &Settings::run_captures, "",
     "Captures that all the processes of a run together write for each kind of finding."},
    {"TRUEGEMM_CAPTURE_MB", "", &Settings::capture_mb, "",
     "Size of a capture, in MiB. Of a larger call it keeps the rows and columns around the fault."},
    {"TRUEGEMM_GPU_CAPTURE_MB", "", &Settings::gpu_capture_mb, "",
     "A further limit on that for a GPU call. Twice this much host memory is pinned."},
    {"TRUEGEMM_GPU_CHECK_MB", "", &Settings::gpu_check_mb, "",
     "GPU memory that the checks reserve in each context, in MiB."},
    {"TRUEGEMM_GPU_HOLD_MS", "", &Settings::gpu_hold_ms, "",
     "Milliseconds for which a stream may wait, behind a bad call, until the finding is written."},
    {"TRUEGEMM_GPU_OVERLAP", "", &Settings::gpu_overlap, "",
     "Sum a GPU product's inputs while it runs. With 0 they are summed before it, which is "
     "slower."},
    {"TRUEGEMM_EXIT_WAIT_S", "", &Settings::exit_wait_s, "",
     "Seconds to wait at exit for the GPU's last verdicts."},
    {"TRUEGEMM_CHECK_NUMERICS", "", &Settings::check_numerics, "off=none=0|info=1|warn=2|fail=4",
     "Write the scanner's line for each finding; `info` for a clean window too, and `fail` is "
     "--fail.",
     true},
    {"TRUEGEMM_CHECK_NUMERICS_SCAN_EVERY", "", &Settings::scan_every, "",
     "Check only the calls whose number is a multiple of this.", true},
    {"TRUEGEMM_CHECK_NUMERICS_SCAN_FROM", "", &Settings::scan_from, "", "The first call to check.",
     true},
    {"TRUEGEMM_CHECK_NUMERICS_SCAN_UNTIL", "", &Settings::scan_until, "",
     "The last call to check; 0 means no end.", true},
    {"TRUEGEMM_CHECK_NUMERICS_STOP_ON_FIRST", "", &Settings::stop_on_first, "",
     "Stop checking at the first NaN.", true},
    {"TRUEGEMM_LOG_MASK", "", &Settings::log_mask, "",
     "A sum of 1 errors, 2 trace, 4 hints, 8 info, 16 API, 32 bench lines, 64 profile, 128 profile "
     "with kernel names.",
     true},
    {"TRUEGEMM_LOG_FILE", "", &Settings::log_file, "",
     "Where that log goes in place of stderr. %i is the process id, %r the rank and %h the host.",
     true},
    {"TRUEGEMM_RUN_ID", "", &Settings::run_id, "",
     "Name of this run's folder. Processes that are given the same one make one run."},
    {"TRUEGEMM_QUIET_EXIT", "", &Settings::quiet_exit, "",
     "Print no summary when a process exits. `run` sets it, and prints one for all processes."},
};

constexpr std::string_view kHipblasltPrefix = "HIPBLASLT_";

Status parse_into(std::string_view value, const Setting& /*setting*/, bool& field) {
  const std::string word = lower_case(value);
  const bool on = word == "1" || word == "on" || word == "true" || word == "yes";
  const bool off = word == "0" || word == "off" || word == "false" || word == "no";
  if (!on && !off) return invalid("expected 1 or 0");
  field = on;
  return {};
}

std::optional<int64_t> parse_hexadecimal(std::string_view digits) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number, 16);
  return error == std::errc() && end == digits.end() ? std::optional(number) : std::nullopt;
}

Status parse_into(std::string_view value, const Setting& setting, int64_t& field) {
  // A million keeps MiB and seconds far from overflow when they are scaled.
  const int64_t largest = setting.of_scanner ? INT64_MAX : 1'000'000;
  const std::optional<int64_t> number =
      value.starts_with("0x") ? parse_hexadecimal(value.substr(2)) : parse_integer(value);
  if (!number || *number < setting.least || *number > largest) {
    return invalid("expected a whole number from {} {}", setting.least,
                   setting.of_scanner ? "up" : text("to {}", largest));
  }
  field = *number;
  return {};
}

Status parse_into(std::string_view value, const Setting& /*setting*/, Fraction& field) {
  const bool percent = value.ends_with('%');
  const std::string_view digits = trimmed(value.substr(0, value.size() - (percent ? 1 : 0)));
  double number = 0;
  const bool read = std::from_chars(digits.begin(), digits.end(), number).ptr == digits.end();
  const double parts = number * (percent ? 1e4 : 1e6);
  // A bare 1 could mean 1% or all of it.
  if (!read || !(parts >= 1 && parts <= 1e6) || (!percent && number >= 1))
    return invalid("expected a share above 0 and up to 100%, such as 1% or 0.01");
  field = {std::llround(parts)};
  return {};
}

Status parse_into(std::string_view value, const Setting& setting, std::string& field) {
  if (setting.choices.empty()) {
    field = value;
    return {};
  }
  for (const std::string& choice : split(setting.choices, '|')) {
    const std::vector<std::string> spellings = split(choice, '=');
    if (std::ranges::find(spellings, lower_case(value)) == spellings.end()) continue;
    field = spellings[0];
    return {};
  }
  return invalid("expected {}", setting.choices);
}

std::string text_of(bool flag) { return flag ? "1" : "0"; }
std::string text_of(int64_t number) { return text("{}", number); }
std::string text_of(const std::string& word) { return word; }
std::string text_of(Fraction fraction) {
  const auto parts = static_cast<double>(fraction.parts_per_million);
  return parts > 0 ? text("{}%", parts / 1e4) : "";
}

// `name` is spelt with our prefix, but the user wrote it with `prefix`.
std::string unknown_setting(std::string_view prefix, std::string_view name) {
  std::vector<std::string> names;
  for (const Setting& setting : kTable)
    names.emplace_back(setting.name.substr(kSettingPrefix.size()));
  const std::string_view stem = name.substr(kSettingPrefix.size());
  const std::optional<std::string> meant = likely_meant(stem, names);
  return text(
      "{}{} is not a setting; {}", prefix, stem,
      meant ? text("did you mean {}{}?", kSettingPrefix, *meant) : "`truegemm info` lists them");
}

class Parser {
 public:
  void read(const char* const* environment, std::string_view prefix) {
    for (; environment != nullptr && *environment != nullptr; ++environment) {
      const std::string_view entry = *environment;
      const size_t equals = entry.find('=');
      // PyTorch has its users set this when they want the same bits on every run.
      if (entry.starts_with("CUBLAS_WORKSPACE_CONFIG=:")) vendor_is_deterministic_ = true;
      if (entry.starts_with(prefix) && equals != std::string_view::npos)
        take(prefix, entry.substr(prefix.size(), equals - prefix.size()), entry.substr(equals + 1));
    }
  }

  ParsedSettings finish() {
    Settings& settings = parsed_.settings;
    warn_of_contradictions();
    settings.deterministic = settings.deterministic || vendor_is_deterministic_;
    // As in hipBLASLt, the scanner's other variables do not turn it on.
    if (any_of_scanner_ && !any_other_ && settings.check_numerics == "off")
      settings.no_check = true;
    if (settings.scan_until != 0 && settings.scan_until < settings.scan_from) {
      parsed_.warnings.push_back(text("SCAN_FROM is {} and SCAN_UNTIL {}, so no call is checked",
                                      settings.scan_from, settings.scan_until));
    }
    return parsed_;
  }

 private:
  void warn_of_contradictions() {
    const Settings& settings = parsed_.settings;
    const auto warn_if = [this](bool contradicts, std::string_view idle, std::string_view cause) {
      if (contradicts) parsed_.warnings.push_back(text("{} has no effect with {}", idle, cause));
    };
    warn_if(settings.no_check && settings.fail, "--fail", "--no-check");
    warn_if(settings.no_check && settings.ops, "--ops", "--no-check");
    warn_if(settings.no_check && settings.repair, "--repair", "--no-check");
    warn_if(settings.no_check && settings.budget.parts_per_million > 0, "--budget", "--no-check");
    warn_if(settings.no_check && settings.check_numerics != "off", "CHECK_NUMERICS", "--no-check");
    warn_if(settings.deterministic && settings.tuning == "tune", "TRUEGEMM_TUNING=tune",
            "--deterministic");
    for (const std::string& name : split(settings.disable, ',')) {
      warn_if(!settings.backend.empty() && trimmed(name) == settings.backend,
              "TRUEGEMM_BACKEND=" + settings.backend, "TRUEGEMM_DISABLE=" + settings.disable);
    }
  }

  void take(std::string_view prefix, std::string_view stem, std::string_view value) {
    const std::string name = text("{}{}", kSettingPrefix, stem);
    const bool foreign = prefix != kSettingPrefix;
    const auto* setting = std::ranges::find(kTable, name, &Setting::name);
    if (setting == std::end(kTable) || (foreign && !setting->of_scanner)) {
      if (!foreign) any_other_ = true;
      // hipBLASLt has many other variables, so only a misspelt scanner variable gets a warning.
      if (!foreign || stem.starts_with("CHECK_NUMERICS"))
        parsed_.warnings.push_back(unknown_setting(prefix, name));
      return;
    }
    if (setting->of_scanner) {
      any_of_scanner_ = true;
    } else {
      any_other_ = true;
    }
    if (value.empty()) return;
    if (foreign) parsed_.settings.uses_hipblaslt_names = true;
    const Status status = assign(*setting, value, parsed_.settings);
    if (!status.ok()) {
      parsed_.warnings.push_back(
          text("{}{}={} is ignored: {}", prefix, stem, value, status.message()));
    }
  }

  ParsedSettings parsed_;
  bool vendor_is_deterministic_ = false;
  bool any_of_scanner_ = false;
  bool any_other_ = false;
};

}  // namespace

std::span<const Setting> setting_table() { return kTable; }

Status assign(const Setting& setting, std::string_view value, Settings& settings) {
  return std::visit([&](auto field) { return parse_into(value, setting, settings.*field); },
                    setting.field);
}

std::string value_text(const Setting& setting, const Settings& settings) {
  return std::visit([&](auto field) { return text_of(settings.*field); }, setting.field);
}

ParsedSettings parse_settings(const char* const* environment, bool with_hipblaslt) {
  Parser parser;
  // Our own variables are read last, so they override hipBLASLt's.
  if (with_hipblaslt) parser.read(environment, kHipblasltPrefix);
  parser.read(environment, kSettingPrefix);
  return parser.finish();
}

}  // namespace tg
