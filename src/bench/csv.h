// Tables as editors and spreadsheets save them: commas, semicolons or tabs; quotes; any line
// ending; UTF-8 or UTF-16.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tg::bench {

struct CsvRow {
  int line;                        // From 1.
  std::vector<std::string> cells;  // Trimmed.
};

// Leaves out empty rows, and lines that start with #.
std::vector<CsvRow> parse_csv(std::string_view contents);

}  // namespace tg::bench
