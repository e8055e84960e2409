#include "cli/cases.h"

#include <algorithm>

#include "bench/problem_list.h"
#include "platform/file.h"
#include "platform/log.h"
#include "record/run_folder.h"

namespace tg::cli {

using bench::Case;

namespace {

Result<bench::ProblemList> read_list(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    const Result<std::filesystem::path> run = find_run(path);
    TG_TRY(run);
    const Result<std::string> lines = read_problems(*run);
    TG_TRY(lines);
    return bench::parse_problem_list(*lines, path);
  }
  bench::ProblemListReader reader(path);
  TextLines lines([&](const TextLine& line) { return reader.read(line); });
  TG_TRY(read_blocks(path, 2048 * kMiB, [&](std::string_view block) { return lines.add(block); }));
  TG_TRY(lines.finish());
  return reader.finish();
}

Result<Case> single_case(const bench::Flags& flags) {
  for (const char* size : {"-m", "-n", "-k"}) {
    if (!bench::has_flag(flags, size)) return invalid("give -m, -n and -k, or --from FILE");
  }
  std::vector<std::string> notes;
  Result<Case> single = bench::case_from_flags(flags, bench::Defaults::truegemm, notes);
  for (const std::string& note : notes) say(note);
  return single;
}

}  // namespace

Result<std::vector<Case>> read_cases(const CaseOptions& options) {
  if (options.from.empty()) {
    const Result<Case> single = single_case(options.flags);
    TG_TRY(single);
    return std::vector{*single};
  }
  Result<bench::ProblemList> list = read_list(options.from);
  TG_TRY(list);
  for (const std::string& warning : list->warnings) say(warning);
  std::vector<Case>& cases = list->cases;
  if (options.groups.empty()) return cases;
  for (const std::string& group : options.groups) {
    if (std::none_of(cases.begin(), cases.end(),
                     [&](const Case& each) { return each.group == group; })) {
      return invalid("{} has no group '{}'", options.from, group);
    }
  }
  std::erase_if(cases, [&](const Case& each) {
    return std::find(options.groups.begin(), options.groups.end(), each.group) ==
           options.groups.end();
  });
  return cases;
}

}  // namespace tg::cli
