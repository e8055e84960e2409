#include "core/csv.h"

#define CSV_IO_NO_THREAD
#include <libfccp/csv.h>

#include <algorithm>

namespace tg {
namespace {

template <char kSeparator>
std::vector<std::string> cells_of(std::string_view whole) {
  using Quoting = io::double_quote_escape<kSeparator, '"'>;
  std::string line(whole);
  std::erase(line, '\0');
  if (std::ranges::count(line, '"') % 2 != 0) line += '"';
  std::vector<std::string> cells;
  for (size_t start = 0; start <= line.size();) {
    const size_t size = Quoting::find_next_column_end(&line[start]) - &line[start];
    std::string cell(trimmed(std::string_view(line).substr(start, size)));
    char* begin = cell.data();
    char* end = begin + cell.size();
    Quoting::unescape(begin, end);
    cells.emplace_back(trimmed({begin, end}));
    start += size + 1;
  }
  return cells;
}

bool is_comment(std::string_view line) {
  // A spreadsheet's errors start with # too. It quotes a comment that holds the separator.
  const auto starts = [line](std::string_view start) { return line.starts_with(start); };
  constexpr std::string_view kErrors[] = {"#DIV/0!", "#N/A", "#NAME?", "#NUM!", "#REF!", "#VALUE!"};
  return (starts("#") || starts("\"# ")) && std::ranges::none_of(kErrors, starts);
}

bool ends_in_quoted_cell(std::string_view row, char separator) {
  return std::ranges::count(row, '"') % 2 != 0 &&
         (row.starts_with('"') || row.find(text("{}\"", separator)) != std::string_view::npos);
}

}  // namespace

std::vector<std::string> csv_cells(std::string_view line, char separator) {
  switch (separator) {
    case ';':
      return cells_of<';'>(line);
    case '\t':
      return cells_of<'\t'>(line);
    case '|':
      return cells_of<'|'>(line);
    default:
      return cells_of<','>(line);
  }
}

std::optional<CsvRow> CsvReader::read(const TextLine& line) {
  if (unfinished_.empty() && is_comment(line.text)) return std::nullopt;
  for (const char separator : {',', ';', '\t', '|'}) {
    if (has_started_) break;
    has_started_ = starts_table_(csv_cells(line.text, separator));
    if (has_started_) separator_ = separator;
  }
  if (unfinished_.empty()) first_line_ = line.number;
  unfinished_ += line.text;
  if (!has_started_ || unfinished_.size() >= TextLines::kLongest ||
      !ends_in_quoted_cell(unfinished_, separator_))
    return finish_row();
  unfinished_ += '\n';
  return std::nullopt;
}

std::optional<CsvRow> CsvReader::finish_row() {
  const std::string row = std::exchange(unfinished_, {});
  if (row.find_first_not_of(",;\t|\" ") == std::string::npos) return std::nullopt;
  return CsvRow{first_line_, csv_cells(row, separator_)};
}

Result<std::vector<CsvRow>> CsvReader::read_all(std::string_view contents) {
  std::vector<CsvRow> rows;
  TG_TRY(for_each_line(contents, [&](const TextLine& line) {
    if (std::optional<CsvRow> row = read(line)) rows.push_back(std::move(*row));
    return Status();
  }));
  if (std::optional<CsvRow> row = finish_row()) rows.push_back(std::move(*row));
  return rows;
}

std::string csv_text(std::string_view cell) {
  std::string out = trimmed(cell).find_first_of("=+-@'") == 0 ? "\"'" : "\"";
  for (const char c : printable(cell)) out += c == '"' ? "\"\"" : std::string(1, c);
  return out + '"';
}

std::string from_csv_text(std::string cell) {
  return cell.erase(0, cell.starts_with('\'') ? 1 : 0);
}

std::optional<int64_t> whole_number(std::string_view cell) {
  const size_t point = cell.find_first_of(".,");
  if (point != std::string_view::npos && cell.substr(point + 1) != "0" &&
      cell.substr(point + 1) != "00")
    return std::nullopt;
  return parse_integer(cell.substr(0, point));
}

}  // namespace tg
