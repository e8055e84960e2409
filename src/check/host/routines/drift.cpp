#include "check/host/routines/drift.h"

#include "core/formula.h"

namespace tg {
namespace {

// If no element's square is below the roundoff of its line's, neither is a product of two elements.
bool has_tiny_elements(const TensorView& matrix) {
  const auto for_each_square = [&](auto visit) {
    for (int64_t line = 0; line < matrix.lines(); ++line) {
      for (int64_t along = 0; along < matrix.line_length(); ++along) {
        const Position at = matrix.position(line, along);
        const long double square =
            squared(number_at(matrix.layout, matrix.data, at).as<long double>());
        visit(at.row, square);
        visit(matrix.rows + at.col, square);
      }
    }
  };
  // These two have an element for each row, and then one for each column.
  std::vector<long double> sums(matrix.rows + matrix.cols);
  std::vector<int64_t> tiny(sums.size());
  const double roundoff = info(matrix.layout.type).unit_roundoff;
  for_each_square([&](int64_t line, long double square) { sums[line] += square; });
  for_each_square([&](int64_t line, long double square) {
    tiny[line] += square > 0 && square < roundoff * sums[line] ? 1 : 0;
  });
  return 4 * std::ranges::max(tiny) > std::max(matrix.rows, matrix.cols);
}

}  // namespace

bool repeats_itself(const TensorView& matrix) {
  const auto size_at = [&](int64_t row, int64_t col) {
    return number_at(matrix.layout, matrix.data, {0, row, col}).size();
  };
  int64_t repeats = 0;
  for (int64_t col = 0; col < matrix.cols; ++col) {
    for (int64_t row = 0; row < matrix.rows; ++row) {
      const double size = size_at(row, col);
      const bool same =
          (row > 0 && size == size_at(row - 1, col)) || (col > 0 && size == size_at(row, col - 1));
      repeats += size != 0 && same ? 1 : 0;
    }
  }
  return 4 * repeats > std::max(matrix.rows, matrix.cols);
}

bool has_tiny_terms(const Equation& equation) {
  for (const Chain* chain :
       {&equation.left.map, &equation.left.columns, &equation.right.map, &equation.right.columns}) {
    for (const Factor& factor : *chain) {
      if (factor.kind != Factor::Kind::sparse && has_tiny_elements(factor.matrix)) return true;
    }
  }
  return false;
}

}  // namespace tg
