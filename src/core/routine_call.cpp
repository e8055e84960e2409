#include "core/routine_call.h"

#include <array>

#include "core/element.h"
#include "core/routines.h"
#include "core/text.h"

namespace tg {
namespace {

using Kind = Parameter::Kind;

void give_structure(Operand& layout, Structure structure, const RoutineCall& call) {
  if (structure == Structure::full) return;
  const bool reflectors = structure == Structure::reflectors;
  layout.fill = call.triangle == 'U' && !reflectors ? Fill::upper : Fill::lower;
  layout.hermitian = structure == Structure::hermitian && is_complex(layout.type);
  if (reflectors || structure == Structure::triangular) {
    layout.triangular = reflectors || call.diagonal == 'U' ? Triangular::unit_diagonal
                                                           : Triangular::stored_diagonal;
  }
}

TensorView view_of(const RoutineCall& call, const Parameter& parameter, const Contents& contents) {
  if (contents.name == nullptr) return {};
  const auto [rows, cols] = contents.shape(call);
  const bool on_gpu = call.memory == Memory::device;
  const bool is_moved = on_gpu && call.routine == Routine::trmm && &contents == &parameter.after;
  const auto [data, given_stride] = is_moved ? call.c : call.*parameter.array;
  // On a GPU the status is no result, and LU may do without pivots.
  if (on_gpu && (parameter.array == &RoutineCall::status ||
                 (parameter.array == &RoutineCall::pivots && data == nullptr)))
    return {};
  const Type type = parameter.type_in(call.type);
  TensorView view{contents.name, {}, data, rows, cols};
  if (parameter.kind == Kind::matrix) {
    view.layout = matrix(type, given_stride, call.row_major);
    view.layout.indirect = call.batched;
    const bool is_updated =
        on_gpu && call.routine == Routine::gemmt && parameter.array == &RoutineCall::c;
    const Structure of_update = call.is_herkx() ? Structure::hermitian : Structure::symmetric;
    give_structure(view.layout, is_updated ? of_update : contents.structure, call);
    return view;
  }
  // Of a 64-bit integer, the view has only the low half.
  const int64_t stride = type == Type::i32 && call.uses_int64 ? 2 : given_stride;
  view.layout =
      stride == 1 ? matrix(type, std::max<int64_t>(rows, 1), false) : matrix(type, stride, true);
  if (call.batched) view.layout.batch_stride = rows * stride;
  // With a negative increment, the first element is the last in memory.
  if (stride < 0 && data != nullptr) view.data = advanced(data, type, (1 - rows) * stride);
  return view;
}

// BLAS reads C only if beta is not 0, and its other inputs only if alpha is not.
TensorView input_of(const RoutineCall& call, const Parameter& parameter) {
  const Number& factor = parameter.array == &RoutineCall::c ? call.beta : call.alpha;
  if (!is_lapack(call.routine) && factor.zero()) return {};
  return view_of(call, parameter, parameter.before);
}

const Parameter* parameter_of(const RoutineCall& call, ArrayArgument RoutineCall::*argument) {
  for (const Parameter& parameter : info(call.routine).parameters) {
    if (parameter.array == argument && parameter.applies_to(call.type)) return &parameter;
  }
  return nullptr;
}

// The sizes of Q and of its reflectors limit each other.
int64_t largest_size(const RoutineCall& call, const Parameter& parameter) {
  const bool is_k = parameter.integer == &RoutineCall::k;
  if (call.routine == Routine::ormqr && is_k) return call.order();
  if (call.routine != Routine::orgqr) return INT64_MAX;
  return is_k ? call.n : call.m;
}

// The reference also rejects a leading dimension of 0 for a matrix without elements. Most other
// libraries accept that, and it does no harm.
bool is_legal(const RoutineCall& call, const Parameter& parameter) {
  switch (parameter.kind) {
    case Kind::option:
      return parameter.letters.find(call.*parameter.option) != std::string_view::npos;
    case Kind::size:
      return call.*parameter.integer >= 0 &&
             call.*parameter.integer <= largest_size(call, parameter);
    case Kind::matrix:
      return (call.*parameter.array).stride >= least_stride(call, parameter);
    case Kind::vector:
      return (call.*parameter.array).stride != 0 || is_dot(call.routine);
    default:
      return true;
  }
}

const Parameter* first_illegal(const RoutineCall& call) {
  for (const Parameter& parameter : info(call.routine).parameters) {
    if (parameter.applies_to(call.type) && !is_legal(call, parameter)) return &parameter;
  }
  return nullptr;
}

std::string flaw_of(const RoutineCall& call, const Parameter& parameter) {
  if (parameter.kind == Kind::vector) return "is 0, which an increment must not be";
  if (parameter.kind == Kind::matrix) {
    return text("is {}, and must be at least {}", (call.*parameter.array).stride,
                least_stride(call, parameter));
  }
  if (parameter.kind == Kind::size) {
    const int64_t size = call.*parameter.integer;
    return size < 0 ? text("is {}, and must not be negative", size)
                    : text("is {}, and must be at most {}", size, largest_size(call, parameter));
  }
  if (call.cblas) return "is not one of the constants that it may be";
  const char letter = call.*parameter.option;
  return text("is {}, and must be one of the letters {}",
              letter > ' ' && letter <= '~' ? text("'{}'", letter) : "not a letter",
              parameter.letters);
}

}  // namespace

int64_t least_stride(const RoutineCall& call, const Parameter& parameter) {
  int64_t least = 0;
  for (const Contents& contents : {parameter.before, parameter.after}) {
    const MatrixShape shape = contents.name != nullptr ? contents.shape(call) : MatrixShape();
    least = std::max(least, call.row_major ? shape.cols : shape.rows);
  }
  return least;
}

void RoutineCall::set_integer(const ArrayArgument& array, int64_t index, int64_t value) const {
  if (uses_int64) {
    static_cast<int64_t*>(array.data)[index] = value;
  } else {
    static_cast<int32_t*>(array.data)[index] = static_cast<int32_t>(value);
  }
}

TensorView RoutineCall::input(ArrayArgument RoutineCall::*argument) const {
  const Parameter* const parameter = parameter_of(*this, argument);
  return parameter != nullptr ? input_of(*this, *parameter) : TensorView();
}

TensorView RoutineCall::output(ArrayArgument RoutineCall::*argument) const {
  const Parameter* const parameter = parameter_of(*this, argument);
  return parameter != nullptr ? view_of(*this, *parameter, parameter->after) : TensorView();
}

std::vector<CallArray> RoutineCall::inputs() const {
  std::vector<CallArray> arrays;
  for_each_parameter(*this, [&](const Parameter& parameter) {
    if (parameter.before.name == nullptr) return;
    const TensorView view = input_of(*this, parameter);
    if (!view.empty())
      arrays.push_back({parameter.array, view,
                        parameter.destroyed || parameter.after.name != nullptr,
                        parameter.kind == Kind::matrix});
  });
  return arrays;
}

std::vector<CallArray> RoutineCall::outputs() const {
  std::vector<CallArray> arrays;
  for_each_parameter(*this, [&](const Parameter& parameter) {
    if (parameter.after.name == nullptr) return;
    const TensorView view = view_of(*this, parameter, parameter.after);
    if (!view.empty()) arrays.push_back({parameter.array, view});
  });
  return arrays;
}

std::string RoutineCall::name() const {
  constexpr std::array<std::string_view, kTypes.size()> kLetters = {"", "d", "s", "", "",
                                                                    "", "",  "z", "c"};
  return text("{}{}", kLetters[static_cast<size_t>(type)],
              is_complex(type) ? info(routine).complex_name : info(routine).name);
}

Sizes RoutineCall::sizes() const {
  if (routine >= Routine::symm && routine <= Routine::trsm) return {m, n, order()};
  if (routine >= Routine::symv && routine <= Routine::trsv) return {n, 1, n};
  if (is_dot(routine)) return {1, 1, n};
  return {m, n, k};
}

bool RoutineCall::empty() const {
  // Without right-hand sides, some libraries' drivers return at once and others factorise A.
  const bool solves = is_lapack(routine) && parameter_of(*this, &RoutineCall::b) != nullptr;
  return m == 0 || n == 0 || batch == 0 || (solves && k == 0);
}

double RoutineCall::flops() const {
  const auto [rows, cols, terms] = sizes();
  const auto depth = static_cast<double>(is_lapack(routine) ? least() : terms);
  const double further = is_lapack(routine) ? 2 * static_cast<double>(terms) : 0;
  return (is_complex(type) ? 4 : 1) * static_cast<double>(rows) * static_cast<double>(cols) *
         static_cast<double>(batch) * (info(routine).flops * depth + further);
}

IllegalArgument find_illegal_argument(const RoutineCall& call) {
  const Parameter* const parameter = first_illegal(call);
  if (parameter == nullptr) return {};
  const char* name = parameter->stride_name != nullptr ? parameter->stride_name : parameter->name;
  return {name, text("{} {}", name, flaw_of(call, *parameter))};
}

bool are_arguments_legal(const RoutineCall& call) { return first_illegal(call) == nullptr; }

const char* argument_at(const RoutineCall& call, int64_t position) {
  const char* found = nullptr;
  for_each_parameter(call, [&](const Parameter& parameter) {
    if (--position == 0) found = parameter.name;
    if (parameter.stride_name != nullptr && --position == 0) found = parameter.stride_name;
  });
  return found;
}

}  // namespace tg
