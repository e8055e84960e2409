#include "bench/problem_list.h"

#include <algorithm>

#include "bench/tool_lines.h"

namespace tg::bench {
namespace {

constexpr size_t kMostWarnings = 50;
constexpr std::string_view kFormats =
    "  a CSV file whose header has the columns m, n and k\n"
    "  TunableOp's untuned or results file\n"
    "  commands of hipblaslt-bench or rocblas-bench, alone or in a log\n"
    "  hipBLASLt's YAML profile\n"
    "  a trace of cuBLASLt or hipBLASLt\n"
    "  the folder of a truegemm run";

std::string skipped(const Status& failure) { return "it is skipped: " + failure.message(); }

}  // namespace

void ProblemListReader::Reading::warn(int64_t line, const std::string& message) {
  const std::string shown = printable(message.substr(0, 300));
  if (warnings.size() < kMostWarnings || warnings.contains(shown)) {
    ++warnings.try_emplace(shown, line, 0).first->second.second;
  } else {
    ++other_warnings;
  }
}

void ProblemListReader::add_from_tool(const Case& found, bool is_summary) {
  Case product = found;
  product.on_host = product.hermitian = false;
  product.triangle = Fill::full;
  product.routine = product.library = "";
  const bool is_new_product = known_products_.insert(product).second;
  if ((is_new_product || !is_summary) && known_.insert(found).second)
    of_tools_.cases.push_back(found);
}

void ProblemListReader::read_tool_line(const TextLine& line) {
  std::string_view rest = line.text;
  if (trimmed(rest).starts_with('#')) return;
  for (const ToolFormat* format = nullptr; (format = find_tool_format(rest)) != nullptr;) {
    const size_t hash = std::hash<std::string_view>()(rest);
    std::vector<std::string> notes;
    bool has_problem = known_lines_.contains(hash);
    if (!has_problem) {
      const auto found = format->read({line.number, rest, line.is_ended}, notes);
      has_problem = !found.ok() || found->has_value();
      if (!found.ok()) notes = {skipped(found.status())};
      if (const std::optional<Case>& read = found.ok() ? *found : std::nullopt) {
        add_from_tool(*read, format->role == ToolRole::summary);
        if (notes.empty() && known_lines_.size() < kMostProblems) known_lines_.insert(hash);
      }
    }
    for (const std::string& note : notes) of_tools_.warn(line.number, note);
    // Only a shell's line holds a second problem, after one of its operators.
    const size_t next = has_problem ? std::min(rest.find("; "), rest.find("&&")) : 1;
    if (next == std::string_view::npos || (has_problem && format->role != ToolRole::command))
      return;
    rest.remove_prefix(next);
  }
}

void ProblemListReader::read_shapes_line(const TextLine& line) {
  const auto found = shapes_.read(line);
  if (const std::optional<Case>& read = found.ok() ? *found : std::nullopt) {
    of_shapes_.cases.push_back(*read);
  } else if (found.status().code() == Code::unsupported) {
    of_shapes_.warn(line.number, skipped(found.status()));
  } else if (!found.ok()) {
    shapes_status_ = invalid("{}, line {}: {}", file_name_, line.number,
                             printable(found.status().message().substr(0, 400)));
  }
}

Status ProblemListReader::read(const TextLine& line) {
  // A log may hold a table of results, which then does not count.
  if (shapes_status_.ok() && of_tools_.cases.empty()) read_shapes_line(line);
  const std::string_view content = trimmed(line.text);
  const bool is_map = (continued_.empty() ? content : continued_).starts_with("- {");
  const bool has_backslash = content.ends_with('\\') && !content.starts_with('#');
  if (continued_.empty()) continued_from_ = line.number;
  if ((has_backslash || (is_map && content.ends_with(','))) &&
      continued_.size() < TextLines::kLongest) {
    continued_ += text("{} ", content.substr(0, content.size() - (has_backslash ? 1 : 0)));
  } else if (continued_.empty()) {
    read_tool_line(line);
  } else {
    read_tool_line({continued_from_, std::exchange(continued_, {}).append(content), line.is_ended});
  }
  if (std::max(of_tools_.cases.size(), of_shapes_.cases.size()) <= kMostProblems) return {};
  return invalid("{} has more than {} problems by line {}; split it into smaller files", file_name_,
                 kMostProblems, line.number);
}

std::vector<std::string> ProblemListReader::warnings_of(const Reading& reading) const {
  std::multimap<int64_t, std::string> by_line;
  for (const auto& [message, lines] : reading.warnings) {
    const auto [first, count] = lines;
    by_line.emplace(first, text("{}, line {}{}: {}", file_name_, first,
                                count > 1 ? text(" and {} more", count - 1) : "", message));
  }
  std::vector<std::string> warnings;
  for (auto& [line, warning] : by_line) warnings.push_back(std::move(warning));
  if (reading.other_warnings > 0)
    warnings.push_back(text("{} has {} more warnings", file_name_, reading.other_warnings));
  return warnings;
}

Result<ProblemList> ProblemListReader::finish() {
  if (!continued_.empty()) read_tool_line({continued_from_, continued_ + '\\', false});
  const bool is_shapes = of_tools_.cases.empty() && shapes_.has_header();
  if (is_shapes) TG_TRY(shapes_status_);
  if (const Status status = shapes_.finish(); is_shapes && !status.ok())
    return invalid("{}, {}", file_name_, status.message());
  Reading& reading = is_shapes ? of_shapes_ : of_tools_;
  ProblemList list{std::move(reading.cases), warnings_of(reading)};
  if (!list.cases.empty()) return list;
  std::string lines;
  for (const std::string& warning : list.warnings) lines += warning + "\n";
  if (!lines.empty()) return invalid("{}{} has no problem that can be run", lines, file_name_);
  if (is_shapes) return invalid("{} has no problem under its header", file_name_);
  return invalid(
      "{} has no header line with columns m, n and k, and is in no other known format. "
      "These are read:\n{}",
      file_name_, kFormats);
}

Result<ProblemList> parse_problem_list(std::string_view contents, const std::string& file_name) {
  ProblemListReader reader(file_name);
  TG_TRY(for_each_line(contents, [&](const TextLine& line) { return reader.read(line); }));
  return reader.finish();
}

}  // namespace tg::bench
