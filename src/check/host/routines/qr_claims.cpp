// The equations of QR factorisations, of the routines that apply their Q, and of least squares.
#include <cmath>
#include <numeric>

#include "check/host/routines/claims.h"
#include "core/formula.h"

namespace tg {
namespace {

constexpr auto kA = &RoutineCall::a;
constexpr auto kB = &RoutineCall::b;
constexpr auto kC = &RoutineCall::c;
constexpr auto kTau = &RoutineCall::tau;

// Returns nothing unless the pivots name each column once.
std::optional<Factor> column_permutation(const RoutineCall& call) {
  std::vector<int64_t> columns(call.n);
  std::vector<bool> taken(call.n);
  for (int64_t i = 0; i < call.n; ++i) {
    columns[i] = call.integer_at(call.pivots, i) - 1;
    if (columns[i] < 0 || columns[i] >= call.n || taken[columns[i]]) return std::nullopt;
    taken[columns[i]] = true;
  }
  return selection(call.n, columns);
}

Claims factorisation_claims(const CallFactors& arrays) {
  const RoutineCall& call = arrays.call;
  const Factor packed = arrays.output(kA);
  const Factor vectors =
      leading_part(packed, call.m, call.least(), Fill::lower, Triangular::unit_diagonal);
  Equation equation{"Q R = A",
                    "factors",
                    {{Factor::reflectors(vectors.matrix, call.output(kTau)),
                      leading_part(packed, call.m, call.n, Fill::upper)},
                     {}},
                    {{}, {arrays.input(kA)}},
                    Algorithms::orthogonal};
  if (call.routine == Routine::geqrf) return {{equation}};
  const std::optional<Factor> permutation = column_permutation(call);
  if (!permutation) {
    const bool misread = !call.uses_int64 && call.n > 1 && call.integer_at(call.pivots, 1) == 0;
    return {.broken_rule = misread ? nullptr : "the pivots name each column once",
            .complete = false};
  }
  equation.text = "Q R = A P";
  equation.right.columns.push_back(*permutation);
  return {{equation}};
}

// A caller may pass any tau. Unless each reflector is unitary, errors can grow without limit.
bool are_unitary(const Factor& q) {
  const TensorView& vectors = q.matrix;
  const double allowed =
      (64 + static_cast<double>(vectors.rows)) * info(vectors.layout.type).unit_roundoff;
  for (int64_t col = 0; col < vectors.cols; ++col) {
    long double squares = 0;
    for (int64_t row = col; row < vectors.rows; ++row)
      squares += squared(number_at(vectors.layout, vectors.data, {0, row, col}).as<long double>());
    const Number tau = (*q.entries)[col].value;
    if (!(std::abs(2 * tau.re - squared(tau) * squares) <= 4 * allowed)) return false;
  }
  return true;
}

Claims reflector_claims(const CallFactors& arrays) {
  const RoutineCall& call = arrays.call;
  const Factor q = Factor::reflectors(arrays.saved.input(kA), arrays.saved.input(kTau));
  Equation equation{.algorithms = Algorithms::orthogonal};
  if (call.routine == Routine::orgqr) {
    std::vector<int64_t> first(call.n);
    std::iota(first.begin(), first.end(), 0);
    equation.text = "the product of the reflectors = Q";
    equation.left = {{q}, {selection(call.m, first)}};
    equation.right = {{}, {arrays.output(kA)}};
  } else {
    const bool left = call.side == 'L';
    equation.text = left ? "Q C = D" : "C Q = D";
    equation.left = left ? Side{{q.with(call.op)}, {arrays.input(kC)}}
                         : Side{{arrays.input(kC)}, {q.with(call.op)}};
    equation.right = {{}, {arrays.output(kC)}};
  }
  equation.output = equation.right.columns[0].matrix.name;
  return {.equations = {equation},
          .further_looseness = [q] { return are_unitary(q) ? 1 : double{INFINITY}; }};
}

// The routine treats the singular values below rcond times the largest as zero. gelsy only
// estimates them.
double truncated_share(const RoutineCall& call) {
  const double rcond = std::max(call.tolerance.re, 2 * info(call.type).unit_roundoff);
  return rcond * (call.routine == Routine::gelsy ? 16 * static_cast<double>(call.n) : 4);
}

Claims least_squares_claims(const CallFactors& arrays) {
  const RoutineCall& call = arrays.call;
  const Factor a = arrays.input(kA).with(call.transposes() ? 'C' : 'N');
  const Factor b = arrays.input(kB);
  const Factor x = arrays.output(kB);
  const bool full_rank =
      call.routine == Routine::gels || call.integer_at(call.count) == call.least();
  Claims claims;
  if (full_rank && a.rows() <= a.cols()) {
    claims.equations = {{"A X = B", "X", {{a}, {x}}, {{}, {b}}, Algorithms::orthogonal}};
  } else {
    claims.equations = {{.text = "A' A X = A' B",
                         .output = "X",
                         .left = {{a.with('C'), a}, {x}},
                         .right = {{a.with('C')}, {b}},
                         .algorithms = Algorithms::orthogonal,
                         .relative_slack = full_rank ? 0 : truncated_share(call)}};
  }
  if (!call.output(&RoutineCall::values).empty()) claim_singular_values(arrays, claims);
  return claims;
}

}  // namespace

Claims qr_claims(const CallFactors& arrays) {
  const Routine routine = arrays.call.routine;
  if (routine == Routine::geqrf || routine == Routine::geqp3) return factorisation_claims(arrays);
  return is_least_squares(routine) ? least_squares_claims(arrays) : reflector_claims(arrays);
}

}  // namespace tg
