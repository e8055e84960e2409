#include "intercept/routine_reader.h"

#include "backends/blas/blas.h"
#include "core/formula.h"

namespace tg {
namespace {

using Kind = Parameter::Kind;

class ArgumentReader {
 public:
  ArgumentReader(Arguments in, const Symbol& symbol, bool uses_int64,
                 bool has_hidden_result = false)
      : in_(in),
        returns_complex_(symbol.returns_complex()),
        read_{{.routine = symbol.routine,
               .type = symbol.types.sum,
               .cblas = symbol.family == Family::cblas,
               .uses_int64 = uses_int64}} {
    if (returns_complex_) call_.c.data = has_hidden_result ? in_.next<void*>() : in_.result();
  }

  ReadCall run() {
    if (call_.cblas && !is_dot(call_.routine)) {
      const auto order = in_.next<int32_t>();
      call_.row_major = order == kCblasRowMajor;
      read_.has_legal_order = call_.row_major || order == kCblasColMajor;
    }
    for_each_parameter(call_, [&](const Parameter& parameter) { read(parameter); });
    if (!info(call_.routine).has(&RoutineCall::m)) call_.m = call_.n;
    // The table describes a complex dot product in its CBLAS form, in which it is also replayed.
    if (returns_complex_) call_.cblas = true;
    return read_;
  }

  int64_t integer() {
    if (call_.cblas) return call_.uses_int64 ? in_.next<int64_t>() : in_.next<int32_t>();
    const ArrayArgument place{in_.next<void*>()};
    return place.data != nullptr ? call_.integer_at(place) : 0;
  }

 private:
  void read(const Parameter& parameter) {
    if (returns_complex_ && parameter.array == &RoutineCall::c) return;
    if (!is_used(parameter)) {
      in_.next<void*>();
      return;
    }
    switch (parameter.kind) {
      case Kind::option:
        call_.*parameter.option = option(parameter);
        break;
      case Kind::size:
      case Kind::index:
        call_.*parameter.integer = integer();
        break;
      case Kind::scalar:
        call_.*parameter.scalar = scalar(parameter);
        break;
      case Kind::matrix:
      case Kind::vector:
      case Kind::array:
        (call_.*parameter.array).data = in_.next<void*>();
        if (parameter.stride_name != nullptr) (call_.*parameter.array).stride = integer();
        break;
      case Kind::workspace:
        in_.next<void*>();
        break;
      case Kind::workspace_size:
        read_.is_query = integer() == -1 || read_.is_query;
        break;
      case Kind::result:
        (call_.*parameter.array).data = in_.result();
        break;
    }
  }

  // LAPACK does not touch the limits of a range that was not chosen, so they may point anywhere.
  bool is_used(const Parameter& parameter) const {
    if (parameter.kind == Kind::index) return call_.range == 'I';
    const bool is_limit = parameter.scalar == &RoutineCall::lower_limit ||
                          parameter.scalar == &RoutineCall::upper_limit;
    return !is_limit || call_.range == 'V';
  }

  // Returns a question mark for a constant that is no option.
  char option(const Parameter& parameter) {
    const bool is_op = cblas_option(parameter).first == kCblasOps.first;
    if (!call_.cblas) {
      const char given = *in_.next<const char*>();
      const char letter =
          given >= 'a' && given <= 'z' ? static_cast<char>(given - 'a' + 'A') : given;
      read_.has_extension = read_.has_extension || (is_op && letter == 'R');
      return letter;
    }
    const auto [first, letters] = cblas_option(parameter);
    const uint32_t index = in_.next<uint32_t>() - first;
    read_.has_extension = read_.has_extension || (is_op && index == letters.size());
    return index < letters.size() ? letters[index] : '?';
  }

  Number scalar(const Parameter& parameter) {
    const Type type = parameter.type_in(call_.type);
    const bool by_value = call_.cblas && !is_complex(type);
    // A real scalar has the next floating-point register, whatever its place among the arguments.
    const void* const place = by_value ? in_.real(reals_++) : in_.next<const void*>();
    return place != nullptr ? number_of(host_scalar(type, place), type) : Number();
  }

  Arguments in_;
  bool returns_complex_;
  ReadCall read_;
  RoutineCall& call_ = read_.call;
  int reals_ = 0;
};

// A library that f2c has translated returns an f32 function's value in f64.
bool returns_f32_as_f64(const Symbol& symbol, const Library& library) {
  using Dot = float(const int64_t*, const float*, const int64_t*, const float*, const int64_t*);
  const bool applies = symbol.routine == Routine::dot && symbol.family == Family::fortran &&
                       symbol.types.sum == Type::f32;
  auto* const dot = applies ? library.find<Dot>(symbol.name) : nullptr;
  const int64_t count = 1;
  const float one = 1;
  return dot != nullptr && dot(&count, &one, &count, &one, &count) != 1;
}

// Every argument of the trial call points to a 1, which as a complex number is so small that its
// square is 0. So the first argument changes only if it is the place of the result.
bool has_hidden_result(const Symbol& symbol, const Library& library) {
  using Words = std::array<int64_t, 2>;
  using Dot =
      RealResult(Words*, const Words*, const Words*, const Words*, const Words*, const Words*);
  auto* const dot = symbol.returns_complex() ? library.find<Dot>(symbol.name) : nullptr;
  alignas(16) const Words one = {1};
  alignas(16) Words first = one;
  if (dot != nullptr) dot(&first, &one, &one, &one, &one, &one);
  return first != one;
}

// Arm returns the two parts of a complex64 in two registers, where the check cannot read them.
bool splits_result([[maybe_unused]] const Symbol& symbol) {
#ifdef __aarch64__
  return symbol.returns_complex() && symbol.types.sum == Type::c64;
#else
  return false;
#endif
}

Status check_pointers(const RoutineCall& call) {
  bool lacks_one = false;
  for_each_parameter(call, [&](const Parameter& parameter) {
    if (parameter.array == nullptr || (call.*parameter.array).data != nullptr) return;
    lacks_one = lacks_one || parameter.array == &RoutineCall::status ||
                !call.input(parameter.array).empty() || !call.output(parameter.array).empty();
  });
  return lacks_one && !call.empty() ? invalid("an operand is null") : Status();
}

class RoutineTranslator final : public Translator {
 public:
  RoutineTranslator(const Symbol& symbol, const Library& library)
      : symbol_(symbol),
        library_(library),
        spelling_{symbol.prefix, symbol.suffix},
        uses_int64_(blas::has_64_bit_integers(library, spelling_)),
        has_hidden_result_(has_hidden_result(symbol, library)),
        has_other_convention_(
            returns_f32_as_f64(symbol, library) || (splits_result(symbol) && !has_hidden_result_) ||
            (symbol.routine == Routine::gemmt && blas::has_nonstandard_gemmt(library, spelling_))) {
  }

  bool ignores(Arguments arguments) const override {
    if (is_dot(symbol_.routine)) return reader(arguments).integer() < kShortestCheckedDot;
    return has_workspace_ && reader(arguments).run().is_query;
  }

  Status translate(Arguments arguments, Call& call) const override {
    if (has_other_convention_) return invalid("this library does not follow the reference in it");
    const ReadCall read = reader(arguments).run();
    TG_TRY(check_arguments(read, call));
    TG_TRY(check_pointers(read.call));

    if (is_dot(symbol_.routine) && (read.call.a.stride == 0 || read.call.b.stride == 0))
      return invalid("an increment is 0");
    call.operation = read.call;
    return {};
  }

  bool summarise(Arguments arguments, CallSummary& call) const override {
    const ReadCall read = reader(arguments).run();
    if (has_other_convention_ || !read.has_legal_order || !are_arguments_legal(read.call))
      return false;
    call.key = key_of(read.call);
    return true;
  }

  Identity identity() const override { return blas::identify(library_, spelling_); }

 private:
  ArgumentReader reader(Arguments arguments) const {
    return {arguments, symbol_, uses_int64_, has_hidden_result_};
  }

  const Symbol& symbol_;
  Library library_;
  blas::Spelling spelling_;
  bool uses_int64_;
  bool has_hidden_result_;
  bool has_other_convention_;
  bool has_workspace_ = info(symbol_.routine).count(Kind::workspace_size, symbol_.types.sum) > 0;
};

}  // namespace

ReadCall read_routine_call(Arguments in, const Symbol& symbol, bool uses_int64) {
  return ArgumentReader(in, symbol, uses_int64).run();
}

Status check_arguments(const ReadCall& read, Call& call) {
  if (read.has_extension) return invalid("it has an option that the reference BLAS lacks");
  IllegalArgument illegal = find_illegal_argument(read.call);
  if (!read.has_legal_order) illegal = {"order", "order is neither row-major nor column-major"};
  if (illegal.name == nullptr) return {};
  call.illegal_argument = illegal.name;
  return invalid("{}", illegal.reason);
}

MadeTranslator routine_translator(const Symbol& symbol, const Library& library) {
  return std::make_unique<RoutineTranslator>(symbol, library);
}

}  // namespace tg
