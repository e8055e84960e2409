// `doctor --reach` tests whether truegemm intercepts an interpreter's libraries. It multiplies a
// NaN in each of them, and looks for the finding in the log.
#include <unistd.h>

#include <algorithm>

#include "cli/child.h"
#include "cli/child_environment.h"
#include "cli/diagnosis_commands.h"
#include "platform/file.h"
#include "platform/log.h"
#include "record/run_folder.h"
#include "runtime/environment.h"

namespace tg::cli {
namespace {

namespace fs = std::filesystem;

// Each library's product has a different k, which identifies its finding. The script writes what it
// did to the file that its argument names.
constexpr const char* kScript = R"(
import sys
notes = open(sys.argv[1], "w", buffering=1)
print("loaded", int("libtruegemm_preload" in open("/proc/self/maps").read()), file=notes)

def numpy(k):
    import numpy
    numpy.full((48, k), numpy.nan, "f") @ numpy.ones((k, 40), "f")

def torch(k, device="cpu"):
    import torch
    if device == "cuda" and not torch.cuda.is_available():
        raise ImportError("it has no GPU")
    (torch.full((48, k), torch.nan, device=device) @ torch.ones(k, 40, device=device)).cpu()

for k, plant in ((41, numpy), (42, torch), (43, lambda k: torch(k, "cuda"))):
    try:
        plant(k)
        print(k, "planted", file=notes)
    except ImportError as error:
        print(k, "absent", *str(error).splitlines()[:1], file=notes)
    except Exception as error:
        print(k, "failed", *repr(error).splitlines()[:1], file=notes)
)";

struct ReachTest {
  std::string_view name;
  int64_t k;
  std::string_view remedy;
};

constexpr ReachTest kReachTests[] = {
    {"NumPy", 41,
     "it has no BLAS, or links one statically; PyPI's, conda's and Debian's builds are reached"},
    {"PyTorch on the CPU", 42,
     "its BLAS is linked statically; conda-forge's and Debian's builds are reached"},
    {"PyTorch on a GPU", 43, "it links cuBLAS statically; PyPI's and conda's builds are reached"}};

// Returns the rest of the line that starts with `key` and a space, or an empty string.
std::string note_on(const std::string& notes, const std::string& key) {
  for (const std::string& line : split(notes, '\n')) {
    if (line.starts_with(key + " ")) return line.substr(key.size() + 1);
  }
  return "";
}

int print_results(const std::string& notes, const Report& report) {
  int working = 0;
  int broken = 0;
  for (const auto& [name, k, remedy] : kReachTests) {
    const std::string note = note_on(notes, text("{}", k));
    const bool found = std::ranges::any_of(
        report.findings,
        [terms = k](const ReportedFinding& each) { return each.finding.shape.sizes[2] == terms; });
    std::string outcome = text("no calls seen: {}", remedy);
    if (found) outcome = "working";
    if (note.empty()) outcome = "not tried: the interpreter ended first";
    if (!note.empty() && note != "planted")
      outcome = "not tried: " + note.substr(note.find(' ') + 1);
    print(text("{}: {}", name, outcome));
    working += found ? 1 : 0;
    broken += found || note.starts_with("absent") ? 0 : 1;
  }
  return working > 0 && broken == 0 ? 0 : 1;
}

Outcome try_interpreter(std::vector<std::string> command, const fs::path& folder) {
  const fs::path notes_path = folder / "notes";
  command.insert(command.end(), {"-c", kScript, notes_path});
  say("the findings below are NaNs that this test makes on purpose");
  const ChildExit ending = run_child(command);
  if (ending.start_error != 0)
    return invalid("cannot run {}: {}", command[0],
                   std::generic_category().message(ending.start_error));
  const Result<std::string> notes = read_file(notes_path, kMiB);
  if (!notes.ok()) {
    print(
        text("log not writable: {} wrote nothing in {}; it is no Python, or it sees other files, "
             "as in a container",
             command[0], folder.string()));
    return 1;
  }
  if (note_on(*notes, "loaded") != "1") {
    print(
        "not loaded: LD_PRELOAD had no effect; the interpreter is static or setuid, or a wrapper "
        "clears its environment");
    return 1;
  }
  const Result<Report> report = read_run(folder);
  TG_TRY(report);
  return print_results(*notes, *report);
}

}  // namespace

Outcome reach(const DoctorOptions& options) {
  if (!options.reach || options.command.empty())
    return invalid("usage: truegemm doctor --reach [--out DIR] -- PYTHON");
  Settings settings = environment_settings().settings;
  if (!options.trials.out.empty()) settings.out = options.trials.out;
  if (settings.out.empty()) settings.out = kDefaultOut;
  settings.run_id = "reach-" + new_run_id();
  // Sampling or --fail would keep the planted NaNs from being found.
  for (const Setting& setting : setting_table()) unsetenv(std::string(setting.name).c_str());
  TG_TRY(add_preload());
  set_variable("TRUEGEMM_CAPTURES", "0");
  std::error_code ignored;
  const bool had_out = fs::exists(settings.out, ignored);
  const Result<fs::path> folder = begin_run(settings, options.command);
  if (!folder.ok()) {
    print(
        text("log not writable: {}; choose another folder with --out", folder.status().message()));
    return 1;
  }
  Outcome outcome = try_interpreter(options.command, *folder);
  // Remove the run, or `report` would take it for the newest one.
  fs::remove_all(*folder, ignored);
  if (!had_out) fs::remove(settings.out, ignored);
  return outcome;
}

}  // namespace tg::cli
