#include "check/host/routines/claims.h"

#include <cmath>

#include "core/formula.h"

namespace tg {

Factor leading_part(const Factor& matrix, int64_t rows, int64_t cols, Fill fill,
                    Triangular diagonal) {
  TensorView part = matrix.matrix;
  part.rows = rows;
  part.cols = cols;
  part.layout.fill = fill;
  part.layout.triangular = fill == Fill::full ? Triangular::no : diagonal;
  return Factor::stored(part);
}

Factor selection(int64_t height, const std::vector<int64_t>& rows) {
  std::vector<Factor::Entry> entries(rows.size());
  for (int64_t col = 0; col < std::ssize(rows); ++col) entries[col] = {rows[col], col, {1}};
  return Factor::sparse(height, std::ssize(rows), std::move(entries));
}

void claim_sum_of_squares(const CallFactors& arrays, Claims& claims) {
  const TensorView a = arrays.saved.input(&RoutineCall::a);
  if (a.data == nullptr) {
    claims.complete = false;
    return;
  }
  const TensorView values = arrays.call.output(&RoutineCall::values);
  Invariant squares{"the sum of the squared values = the sum of A's squared elements", values.name};
  for (int64_t col = 0; col < a.cols; ++col) {
    const Range rows = a.stored_part(col);
    long double sum = 0;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int times = a.layout.fill != Fill::full && row != col ? 2 : 1;
      sum += times * squared(number_at(a.layout, a.data, {0, row, col}).as<long double>());
    }
    squares.expected.re += sum;
  }
  for (int64_t i = 0; i < values.rows; ++i) {
    const long double square =
        squared(number_at(values.layout, values.data, {0, i, 0}).as<long double>());
    squares.got.re += square;
    squares.largest = std::max(squares.largest, 2 * square);
  }
  // A square has twice the relative error of its root.
  squares.terms = 2 * squares.expected.re;
  const long double flushed =
      static_cast<long double>(a.rows + a.cols) * info(a.layout.type).smallest_normal;
  const long double of_value =
      flushed + (arrays.call.range != 0 ? arrays.call.tolerance.size() : 0);
  squares.absolute_slack = 4 * static_cast<long double>(values.rows) * of_value *
                           (std::sqrt(squares.expected.re) + of_value);
  claims.invariants.push_back(squares);
}

void claim_singular_values(const CallFactors& arrays, Claims& claims) {
  claim_sum_of_squares(arrays, claims);
  const TensorView values = arrays.call.output(&RoutineCall::values);
  // Its `got` is the most by which a value is below the next.
  Invariant order{"the singular values descend to no less than 0", values.name};
  long double next = 0;
  for (int64_t i = values.rows - 1; i >= 0; --i) {
    const long double value = number_at(values.layout, values.data, {0, i, 0}).re;
    order.got.re = std::max(order.got.re, next - value);
    order.largest = std::max(order.largest, value);
    next = value;
  }
  order.absolute_slack = info(values.layout.type).smallest_normal;
  claims.invariants.push_back(order);
}

}  // namespace tg
