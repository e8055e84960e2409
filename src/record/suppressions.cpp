#include "record/suppressions.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "core/csv.h"
#include "platform/file.h"

namespace tg {
namespace {

constexpr std::string_view kFormat = "1";
constexpr std::string_view kHeader = "format,kind,routine,operator,file,line,comment";

bool fits(const std::string& pattern, const std::string& name) {
  return pattern.empty() || fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
}

// Returns a pattern that only this name fits.
std::string literal(std::string_view name) {
  std::string pattern;
  for (const char c : name)
    pattern += c == '*' || c == '?' || c == '[' ? text("[{}]", c) : std::string(1, c);
  return pattern;
}

Result<std::vector<std::string>> columns_in(const CsvRow& header) {
  const std::vector<std::string> known = split(kHeader, ',');
  std::vector<std::string> columns;
  for (const std::string& cell : header.cells) {
    const std::string column = lower_case(cell);
    if (!column.empty() && std::ranges::count(columns, column) > 0)
      return invalid("line {}: there are two columns '{}'", header.line, column);
    if (!column.empty() && std::ranges::count(known, column) == 0) {
      return invalid("line {}: '{}' is not a column; the first line names some of {}", header.line,
                     printable(cell), kHeader);
    }
    columns.push_back(column);
  }
  return columns;
}

Result<std::map<std::string, std::string>> fields_in(const CsvRow& row,
                                                     const std::vector<std::string>& columns) {
  std::map<std::string, std::string> fields;
  for (size_t i = 0; i < row.cells.size(); ++i) {
    if (row.cells[i].empty()) continue;
    if (i >= columns.size() || columns[i].empty())
      return invalid("line {}: '{}' is in no named column", row.line, printable(row.cells[i]));
    fields[columns[i]] = from_csv_text(row.cells[i]);
  }
  return fields;
}

bool names_a_column(std::span<const std::string> cells) {
  const std::vector<std::string> known = split(kHeader, ',');
  return std::ranges::any_of(cells, [&](const std::string& cell) {
    return std::ranges::count(known, lower_case(cell)) > 0;
  });
}

}  // namespace

Result<Suppressions> Suppressions::parse(std::string_view contents) {
  const Result<std::vector<CsvRow>> table = CsvReader(names_a_column).read_all(contents);
  TG_TRY(table);
  const std::vector<CsvRow>& rows = *table;
  Suppressions suppressions;
  if (rows.empty()) return suppressions;
  const Result<std::vector<std::string>> columns = columns_in(rows[0]);
  TG_TRY(columns);
  for (const CsvRow& row : std::span(rows).subspan(1)) {
    if (row.cells == rows[0].cells) continue;  // Two files were joined.
    Result<std::map<std::string, std::string>> read = fields_in(row, *columns);
    TG_TRY(read);
    std::map<std::string, std::string>& fields = *read;
    if (fields.contains("format") && whole_number(fields["format"]) != parse_integer(kFormat)) {
      return invalid("line {} has format '{}', and this truegemm reads format {}", row.line,
                     printable(fields["format"]), kFormat);
    }
    Rule rule{lower_case(fields["kind"]), lower_case(fields["routine"]), fields["operator"],
              fields["file"], whole_number(fields["line"]).value_or(0)};
    if (!rule.kind.empty() && std::ranges::count(kKindNames, rule.kind) == 0) {
      std::string kinds;
      for (const std::string_view kind : kKindNames) kinds += text(" {}", kind);
      return invalid("line {}: '{}' is not one of the kinds:{}", row.line, printable(rule.kind),
                     kinds);
    }
    if (!fields["line"].empty() && (rule.line < 1 || rule.file.empty())) {
      return invalid("line {}: the line '{}' needs to be a number from 1 up, and to have a file",
                     row.line, printable(fields["line"]));
    }
    // "train.py:12" is how findings show a place, so it is what people paste.
    if (const size_t colon = rule.file.rfind(':'); colon != std::string::npos && rule.line == 0) {
      rule.line = std::max<int64_t>(parse_integer(rule.file.substr(colon + 1)).value_or(0), 0);
      if (rule.line > 0) rule.file.resize(colon);
    }
    if (rule.file.starts_with("./")) rule.file.erase(0, 2);
    if ((rule.kind + rule.routine + rule.operator_name + rule.file).empty())
      return invalid("line {} has no kind, routine, operator or file to match", row.line);
    suppressions.rules_.push_back(std::move(rule));
  }
  return suppressions;
}

Result<Suppressions> Suppressions::read(const std::string& path) {
  if (path.empty()) return Suppressions();
  const Result<std::string> contents = read_file(path, kLargestFile);
  TG_TRY(contents);
  Result<Suppressions> parsed = parse(*contents);
  if (parsed.ok()) return parsed;
  return invalid("{}: {}", path, parsed.status().message());
}

std::string Suppressions::file_for(const Report& report, const std::string& folder) {
  std::string contents = text("{}\n", kHeader);
  std::set<std::string> written;
  for (const ReportedFinding& found : report.findings) {
    const Finding& finding = found.finding;
    std::string file = std::filesystem::path(finding.file).lexically_normal();
    if (file.starts_with(folder + "/")) file.erase(0, folder.size() + 1);
    const std::string rule = text("{},{},{},,{},{}", kFormat, name(finding.fault.kind),
                                  csv_text(literal(finding.routine)), csv_text(literal(file)),
                                  file.empty() || finding.line < 1 ? "" : text("{}", finding.line));
    if (written.insert(rule).second)
      contents +=
          text("{},{}\n", rule, csv_text(finding.stack.empty() ? "" : finding.stack[0].source));
  }
  return contents;
}

bool Suppressions::Rule::matches_place(const Frame& frame) const {
  if (frame.file.empty() || (line != 0 && line != frame.line)) return false;
  const std::string path = std::filesystem::path(frame.file).lexically_normal();
  return fits(file, path) || fits("*/" + file, path);
}

bool Suppressions::Rule::matches(const Finding& finding) const {
  if ((!kind.empty() && kind != name(finding.fault.kind)) ||
      !fits(routine, lower_case(finding.routine)))
    return false;
  if (!fits(operator_name, finding.operator_name) &&
      !fits("*::" + operator_name, finding.operator_name))
    return false;
  return file.empty() || matches_place({finding.file, finding.line}) ||
         std::ranges::any_of(finding.stack,
                             [&](const Frame& frame) { return matches_place(frame); });
}

bool Suppressions::matches(const Finding& finding) const {
  return std::ranges::any_of(rules_, [&](const Rule& rule) { return rule.matches(finding); });
}

void Suppressions::apply(Report& report) const {
  std::erase_if(report.findings, [&](const ReportedFinding& found) {
    if (!matches(found.finding)) return false;
    uint64_t& of_kind = report.totals[std::string(name(found.finding.fault.kind))];
    of_kind -= std::min(of_kind, 1 + found.repeats);
    report.totals[std::string(kCounterNames[static_cast<size_t>(Counter::suppressed)])] +=
        1 + found.repeats;
    return true;
  });
}

}  // namespace tg
