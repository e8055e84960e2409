// Reads and writes the rows of tables, as editors and spreadsheets save them.
#pragma once

#include <span>

#include "core/text_lines.h"

namespace tg {

struct CsvRow {
  int64_t line;                    // The line number in the file, from 1.
  std::vector<std::string> cells;  // They have no blanks at either end.
};

// The separator is a comma, a semicolon, a tab or a bar. A quote that is never closed takes the
// rest of the line.
std::vector<std::string> csv_cells(std::string_view line, char separator = ',');

// Reads a table's rows. Its separator is the one that splits a line into what the table is known to
// start with, and is a comma until then.
class CsvReader {
 public:
  using StartsTable = bool (*)(std::span<const std::string> cells);

  explicit CsvReader(StartsTable starts_table) : starts_table_(starts_table) {}

  // Returns nothing for an empty row, for a line that starts with #, and for a row that goes on in
  // the next line.
  std::optional<CsvRow> read(const TextLine& line);
  // At the end of the file, returns the row of a quote that was never closed.
  std::optional<CsvRow> finish_row();
  Result<std::vector<CsvRow>> read_all(std::string_view contents);

  bool has_started() const { return has_started_; }
  char separator() const { return separator_; }

 private:
  StartsTable starts_table_;
  bool has_started_ = false;
  char separator_ = ',';
  std::string unfinished_;
  int64_t first_line_ = 0;  // Of the unfinished row.
};

// Quotes a cell, and puts a ' before text that a spreadsheet would run as a formula.
std::string csv_text(std::string_view cell);
// Takes a parsed cell, and removes the ' that csv_text() may have added.
std::string from_csv_text(std::string cell);

// Parses a whole number, which a spreadsheet or pandas may save as "12.0" or "12,00". It refuses
// "4.000", which could be four thousand.
std::optional<int64_t> whole_number(std::string_view cell);

}  // namespace tg
