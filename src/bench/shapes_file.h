// Reads a CSV file of shapes. It needs the columns m, n and k, and docs/formats.md has the others.
#pragma once

#include "bench/case.h"
#include "core/csv.h"

namespace tg::bench {

class ShapesReader {
 public:
  ShapesReader();

  // Returns nothing for a line that is not a row under the header. It fails with Code::unsupported
  // for a row that is cut off or cannot be run, and with another code if the file needs correcting.
  Result<std::optional<Case>> read(const TextLine& line);

  // Fails if the file ends inside a quoted cell.
  Status finish();

  bool has_header() const { return !header_.empty(); }

 private:
  Status take_header(std::vector<std::string> cells);
  Result<Case> case_in(const std::vector<std::string>& cells) const;

  CsvReader csv_;
  std::vector<std::string> header_;
  std::vector<std::string> fields_;  // Case's name for each column.
  int64_t rows_ = 0;
  int64_t sum_of_m_ = 0;
};

}  // namespace tg::bench
