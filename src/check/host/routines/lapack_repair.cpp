#include "check/host/routines/lapack_repair.h"

#include <cmath>

#include "check/host/routines/dense.h"
#include "check/host/routines/non_finite.h"
#include "check/host/routines/solve_confirm.h"
#include "core/checksum_weights.h"

namespace tg {
namespace {

constexpr auto kA = &RoutineCall::a;
constexpr auto kB = &RoutineCall::b;

// Multiplies by the inverse of a permutation or of a triangle.
template <typename T>
void divide(const Factor& factor, Dense<T>& x) {
  if (factor.kind == Factor::Kind::stored) {
    const TensorView view = x.view();
    return solve_again({x.rows(),
                        x.cols(),
                        factor.matrix.layout,
                        view.layout,
                        view.layout,
                        {.a = factor.matrix.data, .b = view.data, .d = &x(0, 0)}});
  }
  Dense<T> moved(x.rows(), x.cols());
  for (int64_t col = 0; col < x.cols(); ++col) {
    for (const Factor::Entry& entry : *factor.entries) moved(entry.col, col) = x(entry.row, col);
  }
  x = std::move(moved);
}

// Gaussian elimination with partial pivoting.
template <typename T>
bool factorise_lu(const RoutineCall& call, Dense<T>& a) {
  std::vector<int64_t> pivots(call.least());
  for (int64_t step = 0; step < call.least(); ++step) {
    int64_t& pivot = pivots[step] = step;
    for (int64_t row = step + 1; row < a.rows(); ++row)
      pivot = std::abs(a(row, step)) > std::abs(a(pivot, step)) ? row : pivot;
    if (a(pivot, step) == T{}) return false;
    for (int64_t col = 0; col < a.cols(); ++col) std::swap(a(step, col), a(pivot, col));
    for (int64_t row = step + 1; row < a.rows(); ++row) a(row, step) /= a(step, step);
    for (int64_t col = step + 1; col < a.cols(); ++col) {
      const T factor = a(step, col);
      for (int64_t row = step + 1; row < a.rows(); ++row) a(row, col) -= a(row, step) * factor;
    }
  }
  for (int64_t step = 0; step < call.least(); ++step)
    call.set_integer(call.pivots, step, pivots[step] + 1);
  return true;
}

// It leaves L in the lower triangle, and its adjoint in the upper one.
template <typename T>
bool factorise_cholesky(Dense<T>& a) {
  for (int64_t col = 0; col < a.cols(); ++col) {
    for (int64_t earlier = 0; earlier < col; ++earlier) {
      const int64_t diagonal = col;
      const T factor = a(earlier, diagonal) = conjugate(a(diagonal, earlier));
      for (int64_t row = col; row < a.rows(); ++row) a(row, col) -= a(row, earlier) * factor;
    }
    if (!(std::real(a(col, col)) > 0)) return false;
    const double root = std::sqrt(std::real(a(col, col)));
    a(col, col) = root;
    for (int64_t row = col + 1; row < a.rows(); ++row) a(row, col) /= root;
  }
  return true;
}

// The output of orgqr and ormqr is simply the left side of their equation.
void evaluate(const Equation& equation) {
  const TensorView& to = equation.right.columns[0].matrix;
  for (int64_t col = 0; col < to.cols; ++col) {
    Vector<double> x(to.cols, is_complex(to.layout.type));
    x.re[col] = 1;
    x = multiply(equation.left.map, multiply(equation.left.columns, x, 1), 1);
    for (int64_t row = 0; row < to.rows; ++row)
      store_number(to.layout.type, const_cast<void*>(to.data), to.layout.index(0, row, col),
                   x.at(row));
  }
}

template <typename T>
bool eliminate(const CallFactors& arrays) {
  const RoutineCall& call = arrays.call;
  const bool is_lu = call.routine == Routine::gesv || call.routine == Routine::getrf;
  const bool factorises = is_lu || call.routine == Routine::posv || call.routine == Routine::potrf;
  if (factorises) {
    Dense<T> a(arrays.saved.input(kA));
    if (!(is_lu ? factorise_lu(call, a) : factorise_cholesky(a))) return false;
    a.store_in(call.output(kA));
  }
  const bool solves = !call.output(kB).empty();
  if (factorises && !solves) return true;
  Dense<T> x = solves ? Dense<T>(arrays.saved.input(kB)) : Dense<T>::identity(call.n, call.n);
  for (const Factor& factor : elimination_claims(arrays).inverted) divide(factor, x);
  x.store_in(call.output(solves ? kB : kA));
  return true;
}

}  // namespace

bool compute_again(const CallFactors& arrays) {
  const RoutineCall& call = arrays.call;
  if (call.routine == Routine::orgqr || call.routine == Routine::ormqr) {
    evaluate(qr_claims(arrays).equations[0]);
    return true;
  }
  if (!is_elimination(call.routine)) return decompose_again(arrays);
  return is_complex(call.type) ? eliminate<std::complex<double>>(arrays)
                               : eliminate<double>(arrays);
}

double growth_of_solve(const Chain& factors) {
  Dense<std::complex<double>> x(factors.front().rows(), 1);
  for (uint32_t row = 0; row < x.rows(); ++row) x(row, 0) = weight_from(0, row);
  InputScan scan;
  for (const Factor& factor : factors) {
    divide(factor, x);
    scan.add({kA, x.view()});
  }
  return scan.found.all() == 0 ? scan.largest : INFINITY;
}

}  // namespace tg
