#include "diagnose/error_map.h"

#include <algorithm>

#include "core/text.h"

namespace tg::diagnose {
namespace {

constexpr int64_t kSide = 200;  // In pixels.
constexpr int64_t kCell = 2;    // So that one wrong element can be seen.

class Map {
 public:
  Map(int64_t rows, int64_t cols)
      : rows_(std::max<int64_t>(rows, 1)), cols_(std::max<int64_t>(cols, 1)) {}

  void mark(int64_t row, int64_t col) { cells_[cell(row, rows_)][cell(col, cols_)] = true; }

  std::string box(const char* kind, const Range& rows, const Range& cols) const {
    const auto span = [](const Range& range, int64_t size) {
      const int64_t begin = cell(range.begin, size);
      return Range{
          begin * kCell,
          (range.end < size ? std::max(cell(range.end, size), begin + 1) : kCells) * kCell};
    };
    const Range y = span(rows, rows_);
    const Range x = span(cols, cols_);
    return text(R"(<rect class="{}" x="{}" y="{}" width="{}" height="{}"/>)", kind, x.begin,
                y.begin, x.size(), y.size());
  }

  // Of a matrix with fewer rows or columns than cells, an element covers several.
  std::string marks() const {
    const int64_t height = ceil_div(kCells, rows_) * kCell;
    const int64_t width = ceil_div(kCells, cols_) * kCell;
    std::string path;
    for (int64_t y = 0; y < kCells; ++y) {
      for (int64_t x = 0; x < kCells; ++x) {
        if (cells_[y][x])
          path += text("M{0} {1}h{2}v{3}h-{2}z", x * kCell, y * kCell, width, height);
      }
    }
    return text(R"(<path class="wrong" d="{}"/>)", path);
  }

  std::string figure(const std::string& shapes, const std::string& caption) const {
    return text(
        R"(<figure><svg class="map" width="{0}" height="{0}" role="img" aria-label="Bad elements">)"
        R"({1}{2}</svg><figcaption>D, {3} x {4}<br>{5}</figcaption></figure>)",
        kSide, box("matrix", {0, rows_}, {0, cols_}), shapes, rows_, cols_, caption);
  }

 private:
  static constexpr int64_t kCells = kSide / kCell;

  static int64_t cell(int64_t index, int64_t size) {
    const double share = static_cast<double>(index) / static_cast<double>(size);
    return static_cast<int64_t>(std::clamp<double>(share * kCells, 0, kCells - 1));
  }

  int64_t rows_, cols_;
  std::array<std::array<bool, kCells>, kCells> cells_{};
};

}  // namespace

std::string error_map(const Finding& finding) {
  const Fault& fault = finding.fault;
  Map map(finding.m, finding.n);
  if (fault.rows.size() > 0)
    return map.figure(map.box("wrong", fault.rows, fault.cols), "the box that holds those found");
  map.mark(fault.at.row, fault.at.col);
  return map.figure(map.marks(), "one of the bad elements");
}

}  // namespace tg::diagnose
