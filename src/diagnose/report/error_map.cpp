#include "diagnose/report/error_map.h"

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "diagnose/report/markup.h"
#include "diagnose/report/wrong_grid.h"

namespace tg::diagnose {
namespace {

// In pixels. The longer side of a matrix gets kSide, and the other its share of that.
constexpr int64_t kSide = 200;
constexpr int64_t kLeastSide = 4;  // Or else a vector could not be seen.
constexpr int64_t kLeastMark = 2;

class MapFigure {
 public:
  explicit MapFigure(const Finding& finding)
      : name_(escaped(finding.output())),
        rows_(std::max<int64_t>(finding.shape.rows(), 1)),
        cols_(std::max<int64_t>(finding.shape.cols(), 1)) {
    cover("matrix");
  }

  int64_t rows() const { return rows_; }
  int64_t cols() const { return cols_; }

  void add(const char* kind, const Range& rows, const Range& cols) {
    const Range y = pixels(rows, rows_);
    const Range x = pixels(cols, cols_);
    shapes_ += text(R"(<rect class="{}" x="{}" y="{}" width="{}" height="{}"/>)", kind, x.begin,
                    y.begin, x.size(), y.size());
  }

  void cover(const char* kind) { add(kind, {0, rows_}, {0, cols_}); }

  std::string figure(const std::string& caption) const {
    return text(
        R"(<figure><svg class="map" width="{0}" height="{6}" role="img" aria-label="Bad elements">)"
        R"({1}</svg><figcaption>{5}, {2} x {3}<br>{4}</figcaption></figure>)",
        side_for(cols_), shapes_, rows_, cols_, caption, name_, side_for(rows_));
  }

 private:
  int64_t side_for(int64_t size) const {
    const double share = static_cast<double>(size) / static_cast<double>(std::max(rows_, cols_));
    return std::max<int64_t>(std::llround(share * kSide), kLeastSide);
  }

  Range pixels(const Range& range, int64_t size) const {
    const int64_t side = side_for(size);
    const auto at = [&](int64_t index) {
      const double share = static_cast<double>(index) / static_cast<double>(size);
      return static_cast<int64_t>(std::clamp(share, 0.0, 1.0) * static_cast<double>(side));
    };
    const int64_t begin = std::min(at(range.begin), side - kLeastMark);
    return {begin, std::max(at(range.end), begin + kLeastMark)};
  }

  std::string name_;
  int64_t rows_, cols_;
  std::string shapes_;
};

// Returns whether the finding shows bad elements that the map has no positions for, all over the
// matrix.
bool is_widespread(const Fault& fault, const MapFigure& map) {
  // The count of NaNs leaves out the Infs that an overflow makes beside them.
  if (fault.kind == Kind::nan && fault.origin == Origin::overflow) return true;
  if (is_non_finite(fault.kind)) return fault.elements > 1;
  if (fault.kind == Kind::precision_suspect) return true;
  return fault.suspect_rows > std::max(fault.confirmed_rows, std::min(map.rows(), map.cols()) / 2);
}

std::string figure_of(const WrongGrid& grid, MapFigure& map) {
  const bool whole = grid.rows.size() == map.rows() && grid.cols.size() == map.cols();
  map.add(whole ? "matrix" : "kept", grid.rows, grid.cols);
  const auto span = [](const Range& all, int64_t step, int64_t first, int64_t end) {
    return Range{all.begin + first * step, std::min(all.begin + end * step, all.end)};
  };
  int64_t bad = 0;
  for (int64_t y = 0; y < grid.height; ++y) {
    const int64_t* const counts = &grid.counts[y * grid.width];
    for (int64_t first = 0, end = 0; first < grid.width; first = end + 1) {
      for (end = first; end < grid.width && counts[end] > 0; ++end) bad += counts[end];
      if (end == first) continue;
      map.add("wrong", span(grid.rows, grid.cell_rows, y, y + 1),
              span(grid.cols, grid.cell_cols, first, end));
    }
  }
  return map.figure(counted(bad, "bad element") + (whole ? "" : " in the captured part"));
}

}  // namespace

std::string error_map(const Finding& finding) {
  const Fault& fault = finding.fault;
  // An equation that fails has no wrong element, and an output of LAPACK may have any shape.
  if (fault.kind == Kind::illegal_call || finding.of_operator ||
      (fault.rows.size() == 0 && finding.shape.kind != OperationKind::product))
    return "";
  MapFigure map(finding);
  const double elements = static_cast<double>(map.rows()) * static_cast<double>(map.cols()) *
                          static_cast<double>(finding.shape.batch);
  if (is_non_finite(fault.kind) && static_cast<double>(fault.elements) >= elements) {
    map.cover("wrong");
    return map.figure("every element is bad");
  }
  const bool widespread = is_widespread(fault, map);
  if (!finding.capture.empty() && fault.kind != Kind::precision_suspect) {
    const Result<WrongGrid> grid = wrong_grid(finding.capture, kSide / kLeastMark);
    if (grid.ok() && widespread) map.cover("somewhere");
    if (grid.ok()) return figure_of(*grid, map);
  }
  if (widespread) map.cover("somewhere");
  if (fault.rows.size() > 0) {
    map.add("wrong", fault.rows, fault.cols);
    return map.figure(widespread ? text("{} failed;<br>the box holds those confirmed",
                                        counted(fault.suspect_rows, "checksum"))
                                 : "the box that holds those found");
  }
  map.add("wrong", {fault.at.row, fault.at.row + 1}, {fault.at.col, fault.at.col + 1});
  if (!widespread) return map.figure("the bad element");
  return map.figure(counted(fault.elements, "bad element") + ";<br>only one's place is known");
}

}  // namespace tg::diagnose
