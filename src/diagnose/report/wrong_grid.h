// Which elements of a captured D are wrong, coarsely enough to draw.
#pragma once

#include <string>
#include <vector>

#include "core/problem.h"
#include "core/status.h"

namespace tg::diagnose {

struct WrongGrid {
  Range rows, cols;       // Of D, as far as the capture kept it.
  int64_t cell_rows = 1;  // The elements that a cell covers. The last cells may cover fewer.
  int64_t cell_cols = 1;
  int64_t high = 0;  // In cells.
  int64_t wide = 0;
  std::vector<int64_t> counts;  // Row-major.
};

// For the member of the batch that has the finding, in at most `most` x `most` cells. For a NaN or
// an Inf it counts the elements that are not finite. It takes two f64 products of the capture's
// size.
Result<WrongGrid> wrong_grid(const std::string& capture_path, int64_t most);

}  // namespace tg::diagnose
