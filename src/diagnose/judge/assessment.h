// How wrong a result is, and the shape of its errors. The shape hints at the cause: tiles at a
// race, an edge at a kernel's tail, one bit at the hardware.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "core/problem.h"

namespace tg::diagnose {

enum class Pattern : uint8_t {
  none,
  flipped_bit,
  lost_precision,
  everywhere,
  edge,
  lines,
  tiles,
  scattered,
  residual,  // Of a solve or a factorisation, which has no single wrong element.
};
inline constexpr std::array<std::string_view, 9> kPatternNames = {
    "none",  "flipped_bit", "lost_precision", "everywhere", "edge",
    "lines", "tiles",       "scattered",      "residual"};

struct Assessment {
  bool bad() const { return pattern != Pattern::none; }
  double share() const {
    return judged > 0 ? static_cast<double>(wrong) / static_cast<double>(judged) : 0;
  }

  int64_t judged = 0;      // Elements whose inputs are all finite.
  int64_t wrong = 0;       // Beyond their bound.
  int64_t non_finite = 0;  // Among the wrong.

  // The element that is furthest off, measured in its bound.
  Position worst;
  double got = 0;
  double expected = 0;
  double excess = 0;
  double largest_error = 0;  // Of any finite element.

  Pattern pattern = Pattern::none;
  Range batches, rows, cols;  // That hold all the wrong elements.
  int64_t patches = 0;        // Of wrong elements that touch.
  int64_t patch_rows = 0;     // Of the largest, as is the next.
  int64_t patch_cols = 0;
  int bit = -1;        // The one that flipped.
  int64_t terms = -1;  // If the wrong elements hold the sum of only the first so many.
};

// One mark for each element of a batch of row-major matrices.
struct WrongMap {
  int64_t batch, rows, cols;
  std::vector<bool> marks;
};

// Fills in where the marks lie, and the pattern as far as their places tell it.
void read_map(WrongMap map, Assessment& assessment);

// "64 of 4096 elements (1.6%) are wrong, in 1 tile of 8x8 ..."
std::string to_text(const Assessment& assessment);

// "1.6%"
std::string percent_text(double share);

}  // namespace tg::diagnose
