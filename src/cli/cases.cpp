#include "cli/cases.h"

#include <algorithm>

#include "bench/problem_list.h"
#include "platform/file.h"
#include "record/run_folder.h"

namespace tg::cli {

using bench::Case;

namespace {

Result<std::string> read_list(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) return read_file(path, 64 * kMiB);
  const Result<std::filesystem::path> run = find_run(path);
  TG_TRY(run);
  return read_problems(*run);
}

}  // namespace

Result<std::vector<Case>> read_cases(const CaseOptions& options) {
  if (options.from.empty()) {
    if (!options.flags.contains("-m") || !options.flags.contains("-n") ||
        !options.flags.contains("-k"))
      return invalid("give -m, -n and -k, or --from FILE");
    const Result<Case> single = bench::case_from_flags(options.flags);
    TG_TRY(single);
    return std::vector{*single};
  }
  const Result<std::string> contents = read_list(options.from);
  TG_TRY(contents);
  Result<std::vector<Case>> cases = bench::parse_problem_list(*contents, options.from);
  if (!cases.ok() || options.groups.empty()) return cases;
  for (const std::string& group : options.groups) {
    if (std::none_of(cases->begin(), cases->end(),
                     [&](const Case& each) { return each.group == group; })) {
      return invalid("{} has no group '{}'", options.from, group);
    }
  }
  std::erase_if(*cases, [&](const Case& each) {
    return std::find(options.groups.begin(), options.groups.end(), each.group) ==
           options.groups.end();
  });
  return cases;
}

}  // namespace tg::cli
