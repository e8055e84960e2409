#include "check/gpu/routines/describe.h"

#include <cmath>
#include <span>

#include "check/host/routines/as_product.h"
#include "core/formula.h"

namespace tg::routines {
namespace {

constexpr int64_t kAlignment = 256;

Form form_of(Routine routine) {
  if (routine == Routine::getrf) return Form::lu;
  if (routine == Routine::potrf) return Form::cholesky;
  return is_lapack(routine) || routine == Routine::trsm || routine == Routine::trsv ? Form::solve
                                                                                    : Form::product;
}

Term term_of(Scale scale, std::initializer_list<TensorView> matrices) {
  Term term{scale};
  for (const TensorView& matrix : matrices) term.factors[term.count++] = {matrix};
  return term;
}

TensorView triangle_of(TensorView matrix, int64_t rows, int64_t cols, Fill fill) {
  matrix.rows = rows;
  matrix.cols = cols;
  matrix.layout.fill = fill;
  matrix.layout.triangular =
      fill == Fill::lower ? Triangular::unit_diagonal : Triangular::stored_diagonal;
  return matrix;
}

// Returns op(P L U).
Term lu_factors(const RoutineCall& call, const TensorView& packed, const TensorView& pivots) {
  Term term = term_of(Scale::one,
                      {with_op(triangle_of(packed, call.m, call.least(), Fill::lower), call.op),
                       with_op(triangle_of(packed, call.least(), call.n, Fill::upper), call.op)});
  if (pivots.data != nullptr && call.m > 1) {
    term.factors[term.count++] = {pivots, call.transposes() ? Factor::Kind::transposed_permutation
                                                            : Factor::Kind::permutation};
    std::rotate(term.factors, term.factors + 2, term.factors + 3);
  }
  if (call.transposes()) std::reverse(term.factors, term.factors + term.count);
  return term;
}

Term cholesky_factors(const RoutineCall& call, const TensorView& factor) {
  const TensorView lower = with_op(factor, call.triangle == 'L' ? 'N' : 'C');
  return term_of(Scale::one, {lower, with_op(lower, 'C')});
}

// The arrays of a call. An input that it does not read has no elements.
struct Arrays {
  TensorView a, b, c, output;
};

void add_term(Equation& equation, const Term& term) {
  if (!term.factors[0].matrix.empty()) equation.inputs[equation.terms++] = term;
}

void describe_product(const RoutineCall& call, const Arrays& arrays, Equation& equation) {
  const auto& [a, b, c, output] = arrays;
  const Routine routine = call.routine;
  if (routine == Routine::syr2k || routine == Routine::her2k) {
    const char adjoint = routine == Routine::her2k ? 'C' : 'T';
    const char left = call.transposes() ? adjoint : 'N';
    const char right = call.transposes() ? 'N' : adjoint;
    add_term(equation, term_of(Scale::alpha, {with_op(a, left), with_op(b, right)}));
    add_term(equation, term_of(adjoint == 'C' ? Scale::conjugate_alpha : Scale::alpha,
                               {with_op(b, left), with_op(a, right)}));
  } else if (is_dot(routine)) {
    add_term(equation, term_of(Scale::one, {with_op(a, routine == Routine::dotc ? 'C' : 'T'), b}));
  } else if (call.side == 'R') {
    add_term(equation, term_of(Scale::alpha, {b, with_op(a, call.op)}));
  } else {
    add_term(equation, term_of(Scale::alpha, {with_op(a, call.op), with_op(b, call.op_b)}));
  }
  add_term(equation, term_of(Scale::beta, {c}));
  equation.outputs = term_of(Scale::one, {output});
}

void describe_solve(const RoutineCall& call, const Arrays& arrays, Equation& equation) {
  equation.is_transposed = call.side == 'R';
  const char turn = equation.is_transposed ? 'T' : 'N';
  add_term(equation, term_of(Scale::alpha, {with_op(arrays.b, turn)}));
  Term& outputs = equation.outputs;
  if (call.routine == Routine::getrs) {
    outputs = lu_factors(call, arrays.a, call.input(&RoutineCall::pivots));
  } else if (call.routine == Routine::potrs) {
    outputs = cholesky_factors(call, arrays.a);
  } else if (!arrays.a.empty()) {
    // With an alpha of 0, A is not read and X is 0.
    outputs = term_of(Scale::one_if_alpha, {with_op(with_op(arrays.a, call.op), turn)});
  }
  outputs.factors[outputs.count++] = {with_op(arrays.output, turn)};
}

Equation equation_of(const RoutineCall& call, const Params& params) {
  Arrays arrays{.output = params.outputs[0]};
  for (const Input& input : std::span(params.inputs, params.input_count)) {
    if (is_integer(input.view.layout.type)) continue;
    if (input.origin == Origin::a) arrays.a = input.view;
    if (input.origin == Origin::b) arrays.b = input.view;
    if (input.origin == Origin::c) arrays.c = input.view;
  }
  Equation equation{
      .form = form_of(call.routine), .rows = arrays.output.rows, .cols = arrays.output.cols};
  if (equation.form == Form::product) {
    describe_product(call, arrays, equation);
  } else if (equation.form == Form::solve) {
    describe_solve(call, arrays, equation);
  } else {
    add_term(equation, term_of(Scale::one, {arrays.a}));
    equation.outputs = equation.form == Form::lu
                           ? lu_factors(call, arrays.output, call.output(&RoutineCall::pivots))
                           : cholesky_factors(call, arrays.output);
  }
  if (equation.is_transposed) std::swap(equation.rows, equation.cols);
  if (equation.form != Form::product) {
    equation.inner_vectors = equation.outputs.count - 1;
    equation.inner_length = equation.rows;
  } else if (equation.rows > 1) {
    equation.inner_vectors =
        1 + (call.routine == Routine::syr2k || call.routine == Routine::her2k ? 1 : 0);
    equation.inner_length = call.sizes()[2];
  }
  return equation;
}

Tolerance tolerance_of(const RoutineCall& call, const Equation& equation) {
  const TypeInfo& type = info(call.type);
  const bool is_product = equation.form == Form::product;
  auto terms = static_cast<double>(
      is_product ? call.sizes()[2] * std::max(equation.inner_vectors, 1) : equation.rows);
  if (equation.form == Form::lu) terms = static_cast<double>(call.least());
  // A GPU divides a dot product among at least a thousand threads, and adds their sums as a tree.
  if (is_dot(call.routine)) terms = 128 + terms / 1024;
  const double root = std::sqrt(terms);
  // The analyses of elimination leave their constants open. In f64 a wide margin costs nothing.
  const double margin = !is_product && part_type(call.type) == Type::f64 ? 1024 : 1;
  const double roundoff = margin * type.unit_roundoff;
  // TF32 may truncate both factors of a term to 10 bits.
  const double of_tf32 = call.allows_tf32 ? 0x1p-10 / roundoff : 0;
  // A product's bound is the worst case: in any order, a partial sum is at most half of the terms'
  // magnitudes plus half of their sum. Tensor cores truncate, which doubles each error.
  const double per_addition = parts_of(call.type) * terms * (call.allows_tf32 ? 1 : 0.5);
  return {.roundoff = roundoff,
          .per_magnitude = 16 + (is_product ? per_addition : 2 * root) + 3 * of_tf32,
          .per_value = is_product ? per_addition : terms / 2,
          .per_magnitude_of_repeats = is_product ? 0 : terms / 2,
          .of_screen = roundoff * (8 + (is_product ? 2 : 1) * root + 4 * of_tf32),
          .smallest_normal = type.smallest_normal,
          .moderate = std::pow(type.largest, 1.0 / 6)};
}

Input input_of(const RoutineCall& call, const CallArray& array) {
  const bool is_c = array.argument == &RoutineCall::c;
  const bool is_moved = call.routine == Routine::trmm && call.b.data != call.c.data;
  const Origin unless_c = array.argument == &RoutineCall::b ? Origin::b : Origin::a;
  return {.view = array.view,
          .is_overwritten = array.overwritten && !is_moved,
          .origin = is_c ? Origin::c : unless_c,
          .scale = is_c ? Scale::beta : Scale::alpha};
}

}  // namespace

Description::Description(const RoutineCall& call)
    : call_(call),
      given_{.type = call.type,
             .alpha = {call.alpha.re, call.device_alpha, call.alpha.im},
             .beta = {call.beta.re, call.device_beta, call.beta.im},
             .batch = call.batch,
             .statuses = static_cast<const int32_t*>(call.status.data)} {
  for (const CallArray& input : call.inputs())
    given_.inputs[given_.input_count++] = input_of(call, input);
  for (const CallArray& output : call.outputs())
    given_.outputs[given_.output_count++] = output.view;
  given_.equation = equation_of(call, given_);
  given_.tolerance = tolerance_of(call, given_.equation);
}

int64_t Description::copy_bytes() const {
  int64_t bytes = 0;
  for (const Input& input : std::span(given_.inputs, given_.input_count))
    bytes += input.is_overwritten ? input.view.rows * input.view.cols * size_of(call_.type) : 0;
  return bytes;
}

int64_t Description::elements() const {
  int64_t most = given_.outputs[0].rows * given_.outputs[0].cols;
  for (const Input& input : std::span(given_.inputs, given_.input_count))
    most = std::max(most, input.view.rows * input.view.cols);
  return most * call_.batch;
}

// The checksums take vectors for each member. Examining one column takes other ones.
int64_t Description::sums(int64_t members) const {
  const Equation& equation = given_.equation;
  const int64_t inner = equation.inner_vectors * equation.inner_length;
  const int64_t of_solves =
      equation.form == Form::product
          ? 0
          : ceil_div<int64_t>(kTrialSolves * equation.inner_length * int64_t{sizeof(Number)},
                              sizeof(Sum));
  if (members == 0) return 0;
  return std::max(members * (2 * equation.cols + inner),
                  2 * std::max(equation.rows, equation.cols) + std::max(inner, of_solves));
}

int64_t Description::bytes(const Extent& extent) const {
  const int64_t members = extent.verified.size();
  const int64_t fixed = int64_t{sizeof(Findings)} + members * int64_t{sizeof(Member)} +
                        sums(members) * int64_t{sizeof(Sum)};
  return round_up(fixed, kAlignment) + (extent.copies ? members * copy_bytes() : 0);
}

Params Description::params(const Extent& extent, char* memory, bool before) const {
  Params params = given_;
  params.before = before;
  params.verified = extent.verified;
  params.findings = reinterpret_cast<Findings*>(memory);
  params.members = reinterpret_cast<Member*>(params.findings + 1);
  params.sums = reinterpret_cast<Sum*>(params.members + extent.verified.size());
  // No routine here overwrites more than one input.
  for (Input& input : std::span(params.inputs, params.input_count)) {
    if (!input.is_overwritten) continue;
    params.lacks_copy = !extent.copies;
    input.copy = extent.copies ? memory + bytes({extent.verified}) : nullptr;
    if (before) continue;
    TensorView& view = input.view;
    view.layout.row_stride = 1;
    view.layout.col_stride = view.rows;
    view.layout.batch_stride = view.rows * view.cols;
    view.layout.indirect = false;
    // The copy begins with the first member that is verified.
    view.data = extent.copies ? advanced(input.copy, call_.type,
                                         -extent.verified.begin * view.layout.batch_stride)
                              : nullptr;
  }
  if (call_.result_on_host) {
    params.result_on_host = true;
    params.outputs[0].data = memory + offsetof(Findings, result);
    if (!before) params.result = load_number(call_.type, call_.c.data, 0);
  }
  params.equation = equation_of(call_, params);
  return params;
}

FaultNames<std::string_view> names_of(const RoutineCall& call, const Fault& fault) {
  const char* const output = call.outputs().front().view.name;
  if (fault.kind != Kind::wrong_result) return {output};
  if (!is_finite(fault.got)) return {output, "the outputs are finite"};
  switch (form_of(call.routine)) {
    case Form::product:
      return {output};
    case Form::lu:
      return {output, "P L U = A"};
    case Form::cholesky:
      return {output, call.triangle == 'L' ? "L L' = A" : "U' U = A"};
    case Form::solve:
      break;
  }
  if (is_lapack(call.routine) || call.routine == Routine::trsv) return {output, "A X = B"};
  return {output, call.side == 'R' ? "X A = alpha B" : "A X = alpha B"};
}

}  // namespace tg::routines
