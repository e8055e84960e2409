#include "diagnose/report/divergence.h"

#include <algorithm>
#include <map>

#include "core/routines.h"
#include "record/run_folder.h"

namespace tg::diagnose {
namespace {

using Calls = std::vector<LoggedCall>;

std::optional<DivergenceKind> difference_between(const LoggedCall& x, const LoggedCall& y) {
  if (x.call != y.call || x.problem != y.problem) return DivergenceKind::problem;
  if (x.d.empty() || y.d.empty()) return std::nullopt;
  if (x.a != y.a || x.b != y.b || x.rest != y.rest) return DivergenceKind::inputs;
  return x.d != y.d ? std::optional(DivergenceKind::output) : std::nullopt;
}

// Returns whether calls from different threads overlap in time.
bool has_threads(const Calls& calls) {
  // Thread ids alone would mislead. PyTorch's backward pass has its own thread, but takes turns
  // with the main one.
  return std::ranges::adjacent_find(calls, [](const LoggedCall& x, const LoggedCall& y) {
           return x.thread != y.thread && y.start_ns < x.end_ns;
         }) != calls.end();
}

std::string backend_text(const LoggedCall& call) {
  return call.kernel + (call.threads > 0 ? ", " + counted(call.threads, "thread") : "");
}

// Returns a run's logs, keyed by rank and by the order in which the rank's processes started.
Result<std::map<std::pair<int, int>, CallLogFile>> logs_of(const std::filesystem::path& run) {
  std::vector<CallLogFile> logs = find_call_logs(run);
  if (logs.empty())
    return invalid("the run in {} has no hashes; it needs run --hash", run.string());
  std::ranges::stable_sort(logs, {}, &CallLogFile::started_ns);
  std::map<std::pair<int, int>, CallLogFile> placed;
  std::map<int, int> seen;
  for (const CallLogFile& log : logs) placed[{log.process.rank, seen[log.process.rank]++}] = log;
  return placed;
}

// Compares the calls of one process from each run, and adds to the counts in `diff`.
std::optional<Divergence> first_divergence(const Calls& one, const Calls& other, RunDiff& diff) {
  diff.threaded = diff.threaded || has_threads(one) || has_threads(other);
  int64_t last_equal = 0;
  for (size_t i = 0; i < std::max(one.size(), other.size()); ++i) {
    const LoggedCall& x = i < one.size() ? one[i] : LoggedCall();
    const LoggedCall& y = i < other.size() ? other[i] : LoggedCall();
    if (i >= std::min(one.size(), other.size()))
      return Divergence{DivergenceKind::length, std::max(x.call, y.call), {x, y}, last_equal};
    if (const std::optional<DivergenceKind> kind = difference_between(x, y))
      return Divergence{*kind, std::min(x.call, y.call), {x, y}, last_equal};
    const bool hashed = !x.d.empty() && !y.d.empty();
    if (hashed) {
      ++diff.equal_calls;
      last_equal = x.call;
    } else {
      ++diff.unhashed_calls;
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<std::string> Divergence::operands() const {
  std::vector<std::string> names;
  if (kind != DivergenceKind::inputs) return names;
  if (calls[0].a != calls[1].a) names.emplace_back("A");
  if (calls[0].b != calls[1].b) names.emplace_back("B");
  if (calls[0].rest != calls[1].rest) names.emplace_back("C, the bias or a scale");
  return names;
}

Result<RunDiff> diff_runs(const std::array<std::filesystem::path, 2>& runs) {
  std::map<std::pair<int, int>, std::array<CallLogFile, 2>> pairs;
  for (size_t side = 0; side < 2; ++side) {
    const auto logs = logs_of(runs[side]);
    TG_TRY(logs);
    for (const auto& [place, log] : *logs) pairs[place][side] = log;
  }
  RunDiff diff;
  std::pair<bool, int64_t> earliest;
  for (const auto& [place, logs] : pairs) {
    std::array<Calls, 2> calls;
    for (size_t side = 0; side < 2; ++side) {
      if (logs[side].path.empty()) continue;
      Result<Calls> read = read_call_log(logs[side].path, diff.warnings);
      TG_TRY(read);
      calls[side] = std::move(*read);
    }
    std::optional<Divergence> own = first_divergence(calls[0], calls[1], diff);
    if (!own) continue;
    own->rank = place.first;
    // Prefer the earliest divergence, because one rank's difference spreads to the others. A run
    // that merely ended early says the least, so that kind comes last.
    const std::pair when(own->kind == DivergenceKind::length,
                         own->calls[0].start_ns - logs[0].process.trusted_lead_ns());
    if (diff.first && when >= earliest) continue;
    diff.first = own;
    earliest = when;
  }
  if (diff.equal_calls == 0 && diff.unhashed_calls > 0)
    return invalid("no call has hashes in both runs; they need run --hash");
  return diff;
}

std::string divergence_text(const Divergence& divergence) {
  const auto& [one, other] = divergence.calls;
  const LoggedCall& shown = one.call != 0 ? one : other;
  const std::string heading =
      text("the runs diverge at call {} of rank {}: {}{}{}{}\n", divergence.call, divergence.rank,
           shown.problem, shown.place.empty() ? "" : " at " + shown.place,
           shown.layer.empty() ? "" : " in " + shown.layer,
           shown.label.empty() ? "" : text(" [{}]", shown.label));
  if (divergence.kind == DivergenceKind::length)
    return heading + text("The {} run never made it.", one.call == 0 ? "first" : "second");
  if (divergence.kind == DivergenceKind::problem)
    return heading + text("The second run made another call there: {}.", other.problem);
  if (divergence.kind == DivergenceKind::output) {
    return heading +
           text(
               "Its inputs were the same, and its output was not, so the difference began here.\n"
               "first:  {}\nsecond: {}\n"
               "That is no proof of a fault: the order of a sum may vary. `report` shows whether "
               "either was wrong.",
               backend_text(one), backend_text(other));
  }
  std::string operands;
  for (const std::string& name : divergence.operands())
    operands += (operands.empty() ? "" : "; ") + name;
  return heading +
         text("Its inputs already differed ({}), so the difference began outside a multiply, {}.",
              operands,
              divergence.last_equal_call > 0
                  ? text("and call {} was the last to agree", divergence.last_equal_call)
                  : "before the first");
}

std::vector<std::string> remedies(const Divergence& divergence) {
  const auto& [one, other] = divergence.calls;
  const bool on_gpu = !one.gpu.empty();
  if (divergence.kind == DivergenceKind::length) return {};
  if (divergence.kind != DivergenceKind::output) {
    if (one.place.empty())
      return {"seed every random number generator, and initialise every array"};
    if (!divergence.uses_pytorch)
      return {"seed everything: numpy.random.seed, random.seed and PYTHONHASHSEED"};
    std::vector<std::string> all = {
        "seed everything: torch.manual_seed, numpy.random.seed, random.seed, PYTHONHASHSEED and "
        "the data loader's workers",
        "torch.use_deterministic_algorithms(True)"};
    if (on_gpu) all.emplace_back("torch.backends.cudnn.benchmark = False");
    return all;
  }
  std::vector<std::string> all;
  if (one.kernel.starts_with("truegemm") || other.kernel.starts_with("truegemm"))
    all.emplace_back("truegemm run --deterministic, with --fast in both runs or in neither");
  else if (one.kernel != other.kernel)
    all.emplace_back("the same library and kernel in both runs");
  if (on_gpu) {
    all.emplace_back("export CUBLAS_WORKSPACE_CONFIG=:4096:8");
    if (divergence.uses_pytorch) all.emplace_back("torch.use_deterministic_algorithms(True)");
  } else {
    // A routine that --fast does not route is still the library's, so the other remedies follow.
    if (one.threads != other.threads && names_a_product(one.problem)) {
      all.emplace_back(
          "truegemm run --fast --deterministic, whose products have the same bits on any number of "
          "threads");
    }
    all.push_back(text("export OMP_NUM_THREADS={}",
                       one.threads != other.threads && one.threads > 0 ? one.threads : 1));
    if (one.kernel.find("MKL") != std::string::npos)
      all.emplace_back("export MKL_CBWR=AUTO,STRICT");
  }
  return all;
}

}  // namespace tg::diagnose
