// Tables as editors and spreadsheets save them: commas, semicolons or tabs; quotes; any line
// ending; UTF-8 or UTF-16.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tg {

struct CsvRow {
  int line;                        // From 1.
  std::vector<std::string> cells;  // Trimmed.
};

// With "\n" for every line ending. Of UTF-16 only ASCII is kept, which covers all that we parse.
std::string plain_text(std::string_view bytes);

// Leaves out empty rows, and lines that start with #.
std::vector<CsvRow> parse_csv(std::string_view contents);

// One line of a file of our own, which has commas.
std::vector<std::string> csv_cells(std::string_view line);

// Quoted, and with a ' before what a spreadsheet would run as a formula.
std::string csv_text(std::string_view cell);
// What csv_text() was given, from the cell as it was parsed.
std::string from_csv_text(std::string cell);

}  // namespace tg
