#include "cli/commands.h"
#include "diagnose/report/divergence.h"
#include "platform/log.h"
#include "record/json.h"
#include "record/run_folder.h"

namespace tg::cli {
namespace {

std::string json_list(const std::vector<std::string>& words) {
  std::string list;
  for (const std::string& word : words) list += (list.empty() ? "" : ", ") + json_string(word);
  return text("[{}]", list);
}

std::string json_of(const diagnose::RunDiff& diff) {
  std::string first = "null";
  if (const auto& d = diff.first) {
    first = text(
        R"({{"differs": "{}", "call": {}, "rank": {}, "problem": {}, "operands": {}, "last_equal_call": {}, "remedies": {}}})",
        diagnose::kDivergenceKindNames[static_cast<size_t>(d->kind)], d->call, d->rank,
        json_string(d->calls[d->calls[0].call != 0 ? 0 : 1].problem), json_list(d->operands()),
        d->last_equal_call, json_list(remedies(*d)));
  }
  return text(R"({{"format": 1, "equal_calls": {}, "unhashed_calls": {}, "first": {}}})",
              diff.equal_calls, diff.unhashed_calls, first);
}

std::string text_of(const diagnose::RunDiff& diff) {
  std::string lines = diff.first ? divergence_text(*diff.first)
                                 : text("the runs agree in {}", counted(diff.equal_calls, "call"));
  if (diff.unhashed_calls > 0)
    lines += text("\n{} had no hash, as in a CUDA graph.", counted(diff.unhashed_calls, "call"));
  if (!diff.first) return lines;
  if (diff.threaded)
    lines += "\nSeveral threads made calls at once, so their order may differ too.";
  const std::vector<std::string> helps = remedies(*diff.first);
  if (!helps.empty()) lines += "\nFor the same bits in every run:";
  for (const std::string& help : helps) lines += "\n  " + help;
  return lines;
}

}  // namespace

Outcome diff(const DiffOptions& options) {
  const auto one = find_run(options.one);
  TG_TRY(one);
  const auto other = find_run(options.other);
  TG_TRY(other);
  if (std::error_code ignored; std::filesystem::equivalent(*one, *other, ignored))
    return invalid("both name the run in {}; give each run's own folder", one->string());
  Result<diagnose::RunDiff> diff = diagnose::diff_runs({*one, *other});
  TG_TRY(diff);
  if (diff->first) {
    const Result<Report> run = read_run(*one);
    diff->first->uses_pytorch = run.ok() && run->uses_pytorch();
  }
  for (const std::string& warning : diff->warnings) say(warning);
  print(options.json ? json_of(*diff) : text_of(*diff));
  return diff->first ? 1 : 0;
}

}  // namespace tg::cli
