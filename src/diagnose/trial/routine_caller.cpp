#include "diagnose/trial/routine_caller.h"

#include <cstring>

#include "core/formula.h"
#include "diagnose/trial/trial.h"

namespace tg::diagnose {
namespace {

using Kind = Parameter::Kind;

// It is more than any of the routines asks for. What is never used costs no memory.
int64_t workspace_elements(const RoutineCall& call) {
  const int64_t most = std::max({call.m, call.n, call.k});
  return 8 * most * std::max(call.least(), call.k) + 400 * most + 8192;
}

}  // namespace

Result<std::unique_ptr<RoutineCaller>> RoutineCaller::of(const blas::FoundLibrary& found,
                                                         RoutineCall call) {
  const auto address_of = [&](const std::string& name) {
    return found.library.address_of(found.spelling.of(call.cblas ? "cblas_" + name : name + "_"));
  };
  void* function = address_of(call.name());
  // The reference BLAS has given gemmt a longer name.
  if (function == nullptr && call.routine == Routine::gemmt)
    function = address_of(call.name() + "r");
  if (function == nullptr || (call.routine == Routine::gemmt &&
                              blas::has_nonstandard_gemmt(found.library, found.spelling)))
    return unsupported("{}", kLacksRoutine);
  call.uses_int64 = found.ilp64;
  return std::make_unique<RoutineCaller>(call, function);
}

RoutineCaller::RoutineCaller(const RoutineCall& call, void* function)
    : call_(call), frame_{.returns_real = call.routine == Routine::dot, .function = function} {
  allocate_arrays();
  if (call_.cblas && !is_dot(call_.routine))
    pass(call_.row_major ? kCblasRowMajor : kCblasColMajor);
  for_each_parameter(call_, [&](const Parameter& parameter) { pass_argument(parameter); });
  // The words that are left over serve as Fortran's hidden lengths, which are all 1.
  std::fill(frame_.words + words_, std::end(frame_.words), 1);
}

void RoutineCaller::run() {
  forward_frame(frame_);
  if (frame_.returns_real) std::memcpy(call_.c.data, frame_.result, size_of(call_.type));
}

void RoutineCaller::allocate_arrays() {
  std::vector<std::pair<ArrayArgument RoutineCall::*, int64_t>> offsets;
  int64_t bytes = 0;
  for_each_parameter(call_, [&](const Parameter& parameter) {
    if (parameter.array == nullptr) return;
    int64_t lines = 1;
    for (const Contents& contents : {parameter.before, parameter.after}) {
      const MatrixShape shape = contents.name != nullptr ? contents.shape(call_) : MatrixShape();
      const bool by_columns = parameter.kind == Kind::matrix && !call_.row_major;
      lines = std::max(lines, by_columns ? shape.cols : shape.rows);
    }
    offsets.emplace_back(parameter.array, bytes);
    const int64_t size = std::max(size_of(parameter.type_in(call_.type)), 8);
    bytes += round_up<int64_t>(lines * std::abs((call_.*parameter.array).stride) * size, 16);
  });
  memory_.assign(bytes, static_cast<char>(0xff));
  for (const auto& [argument, offset] : offsets) (call_.*argument).data = &memory_[offset];
}

// On a little-endian machine, a 64-bit integer also serves as a 32-bit one, or as a letter.
void RoutineCaller::pass_integer(int64_t value) {
  if (call_.cblas) return pass(value);
  integers_[words_] = value;
  pass_address(&integers_[words_]);
}

void RoutineCaller::pass_scalar(Type type, const Number& value) {
  const bool by_value = call_.cblas && !is_complex(type);
  void* const place = by_value ? static_cast<void*>(&frame_.reals[reals_++]) : &scalars_[words_];
  store_number(type, place, 0, value);
  if (!by_value) pass_address(place);
}

void RoutineCaller::pass_argument(const Parameter& parameter) {
  if (parameter.option != nullptr) {
    const char letter = call_.*parameter.option;
    const auto [first, letters] = cblas_option(parameter);
    pass_integer(call_.cblas ? first + static_cast<int64_t>(letters.find(letter)) : letter);
  }
  if (parameter.integer != nullptr) pass_integer(call_.*parameter.integer);
  if (parameter.scalar != nullptr)
    pass_scalar(parameter.type_in(call_.type), call_.*parameter.scalar);
  if (parameter.array != nullptr && parameter.kind != Kind::result)
    pass_address((call_.*parameter.array).data);
  if (parameter.stride_name != nullptr) pass_integer((call_.*parameter.array).stride);
  if (parameter.kind == Kind::workspace_size) pass_integer(workspace_elements(call_));
  if (parameter.kind != Kind::workspace) return;
  const int64_t bytes = workspace_elements(call_) * std::max(size_of(call_.type), 8);
  pass_address(workspaces_.emplace_back(std::make_unique_for_overwrite<char[]>(bytes)).get());
}

}  // namespace tg::diagnose
