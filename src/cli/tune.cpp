#include <algorithm>
#include <map>

#include "backends/blas/blas.h"
#include "cli/cases.h"
#include "cli/progress_bar.h"
#include "platform/log.h"
#include "record/run_folder.h"
#include "runtime/environment.h"
#include "select/choose.h"
#include "select/tuning.h"

namespace tg::cli {
namespace {

// Returns the profile of the run that `from` names, or nothing if it names a file.
std::optional<Report> run_in(const std::string& from) {
  const Result<std::filesystem::path> folder = find_run(from);
  if (!folder.ok()) return std::nullopt;
  Report report;
  read_profile(*folder, report);
  return report;
}

// A case is column-major, and a profile has the sizes as the program gave them.
bool is_of(const ProfiledProblem& p, const bench::Case& each) {
  return std::minmax(p.m, p.n) == std::minmax(each.m, each.n) && p.k == each.k &&
         p.batch == each.batch && p.type == each.type && p.on_gpu != each.on_host &&
         (each.routine.empty() || each.routine == p.routine);
}

void print_unlisted(const Report& run, const std::vector<bench::Case>& cases) {
  std::map<std::string, int64_t> calls;
  for (const ProfileRow& row : run.profile) {
    if (std::ranges::none_of(cases, std::bind_front(is_of, row.problem)))
      calls[row.problem.routine] += row.calls;
  }
  for (const auto& [routine, count] : calls) {
    print(text("Skipped {} of {}, which the run did not list as a problem to tune",
               counted(count, "call"), routine));
  }
}

// Loads the library that the run used for the case.
Result<LibraryPlanner> planner_for(const bench::Case& each) {
  const auto library = blas::library_at(each.library);
  TG_TRY(library);
  return LibraryPlanner([found = library->second, is_gemv = each.routine.ends_with("gemv")](
                            const Problem& problem, const Limits& limits) {
    return blas::prepare_as_called(found, problem, limits, is_gemv);
  });
}

std::string result_text(const TuningEntry& entry, const std::string& rival) {
  const std::string winner = text("{}{} in {:.4g} us", entry.backend,
                                  entry.solution < 0 ? "" : text(":{}", entry.solution), entry.us);
  if (entry.default_us == 0) return text("{}; {} gave a wrong result", winner, rival);
  return text("{}, {:.2f}x {}{}", winner, entry.default_us / entry.us, rival,
              entry.us == entry.default_us ? ", which nothing beat by more than the noise" : "");
}

// Tunes one case, and returns what to say of it.
Result<std::string> tune_case(Tuning& tuning, const bench::Case& each, const Limits& limits,
                              bool of_run) {
  const Problem problem =
      each.problem(limits.gpu != nullptr && !each.on_host ? Memory::device : Memory::host);
  // Only a run's own list is trusted to name a library, since loading one runs its code.
  if (!of_run || each.library.empty()) {
    const Result<Choice> usual = choose(problem, limits, "");
    TG_TRY(usual);
    const Result<TuningEntry> entry = tuning.measure({problem, limits}, *usual);
    TG_TRY(entry);
    return result_text(*entry, "the default");
  }
  const Result<LibraryPlanner> planner = planner_for(each);
  TG_TRY(planner);
  const Prepared library = (*planner)(problem, limits);
  TG_TRY(library);
  const Result<TuningEntry> entry = tuning.measure({problem, limits, true, &*planner}, Choice());
  TG_TRY(entry);
  return result_text(*entry, text("the run's library, {}", (*library)->kernel_name()));
}

}  // namespace

Outcome tune(const TuneOptions& options) {
  ParsedSettings parsed = environment_settings();
  for (const std::string& warning : parsed.warnings) say(warning);
  Settings& settings = parsed.settings;
  TG_TRY(refuse_adapting(settings));
  settings.tuning = "tune";
  settings.deterministic = false;
  if (!options.out.empty()) settings.tuning_file = options.out;
  const Result<std::vector<bench::Case>> cases = read_cases(options.cases);
  TG_TRY(cases);
  const std::optional<Report> run = run_in(options.cases.from);

  Limits limits = limits_from(settings);
  limits.checked = false;
  limits.sm_count_target = forced_hint(settings).sms;
  limits.workspace_bytes = options.cases.workspace_mb * kMiB;
  if (!options.cases.cpu) {
    const Result<const Device*> gpu = Device::current();
    limits.gpu = gpu.ok() ? *gpu : nullptr;
  }
  Tuning tuning(settings);
  size_t done = 0;
  size_t tuned = 0;
  ProgressBar bar;
  for (const bench::Case& each : *cases) {
    bar.count(done, cases->size(), each.label());
    const bool lacks_gpu = run && !each.on_host && limits.gpu == nullptr && !options.cases.cpu;
    const Result<std::string> result = lacks_gpu
                                           ? unsupported("it ran on a GPU, and there is none here")
                                           : tune_case(tuning, each, limits, run.has_value());
    // The user chose the problems of any other list, and would want to correct it.
    if (!result.ok() && !run) return invalid("{}: {}", each.label(), result.status().message());
    const std::string line = text("[{}/{}] {}: {}", ++done, cases->size(), each.label(),
                                  result.ok() ? *result : "skipped: " + result.status().message());
    bar.around([&] { print(line); });
    tuned += result.ok() ? 1 : 0;
  }
  bar.finish();
  if (run) print_unlisted(*run, *cases);
  if (tuned == 0) return invalid("none of the run's problems could be tuned");
  print(text("Saved in {}", tuning.controls().path));
  return 0;
}

}  // namespace tg::cli
