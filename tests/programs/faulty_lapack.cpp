// The system's OpenBLAS, with its LAPACK, made to go wrong on request.
//
//   FAULT          `element` changes one output element by 1%, and `nan` makes it NaN.
//   FAULT_ROUTINE  The routine that goes wrong, such as dgesv. If it is unset, all of them do.
//   FAULT_IF       `tiny_transposed`: only if A is transposed, and has a size under 8.
//                  `shared`: only if another thread is in a call, as in a serial build.
#include <dlfcn.h>

#include <atomic>

#include "../support/spoil_output.h"
#include "intercept/preload/enter.h"
#include "intercept/routine_reader.h"

namespace tg {
namespace {

void* real_function(const std::string& name) {
  static const Library library = *Library::open_isolated("libopenblas.so.0");
  return library.address_of(name);
}

// Debian's OpenBLAS has no gemmt, so each column of the triangle is a gemm.
void gemmt(const RoutineCall& call) {
  using Gemm = void(const char*, const char*, const int64_t*, const int64_t*, const int64_t*,
                    const void*, const void*, const int64_t*, const void*, const int64_t*,
                    const void*, void*, const int64_t*);
  auto* const gemm = reinterpret_cast<Gemm*>(real_function(call.name().substr(0, 5) + "_"));
  std::array<Number, 2> scalars;
  store_number(call.type, scalars.data(), 0, call.alpha);
  store_number(call.type, &scalars[1], 0, call.beta);
  const int64_t one = 1;
  for (int64_t col = 0; col < call.n; ++col) {
    const int64_t first = call.triangle == 'L' ? col : 0;
    const int64_t rows = call.triangle == 'L' ? call.n - col : col + 1;
    gemm(&call.op, &call.op_b, &rows, &one, &call.k, scalars.data(),
         advanced(call.a.data, call.type, first * (call.transposes() ? call.a.stride : 1)),
         &call.a.stride,
         advanced(call.b.data, call.type, col * (call.op_b != 'N' ? 1 : call.b.stride)),
         &call.b.stride, &scalars[1], advanced(call.c.data, call.type, first + col * call.c.stride),
         &call.c.stride);
  }
}

std::string_view variable(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool goes_wrong(const RoutineCall& call, bool shared) {
  const std::string_view condition = variable("FAULT_IF");
  if (condition == "tiny_transposed" && !(call.transposes() && call.least() < 8)) return false;
  if (condition == "shared" && !shared) return false;
  return !variable("FAULT").empty() &&
         (variable("FAULT_ROUTINE").empty() || variable("FAULT_ROUTINE") == call.name());
}

template <typename Result>
[[gnu::noinline]] Result run(SymbolIndex index, double real0, double real1, TG_WORDS(uint64_t)) {
  static std::atomic<int> callers = 0;
  const Symbol& symbol = kSymbols[static_cast<size_t>(index)];
  truegemm_frame frame{.returns_real = symbol.returns_real(),
                       .function = real_function(symbol.name),
                       .reals = {real0, real1},
                       .words = {TG_WORDS()}};
  const ReadCall read = read_routine_call(Arguments(frame), symbol, false);
  ++callers;
  symbol.routine == Routine::gemmt ? gemmt(read.call) : forward_frame(frame);
  const bool shared = callers-- > 1;
  if (!read.is_query && are_arguments_legal(read.call) && goes_wrong(read.call, shared))
    testing::spoil_output(read.call, read.call.n, variable("FAULT") == "nan" ? NAN : 0.01);
  return result_of<Result>(frame);
}

template <SymbolIndex kSymbol>
using ResultOf =
    std::conditional_t<kSymbols[static_cast<size_t>(kSymbol)].returns_real(), RealResult, uint64_t>;

}  // namespace
}  // namespace tg

#pragma GCC visibility push(default)
#define DEFINE(name, ...)                                                                    \
  extern "C" tg::ResultOf<tg::SymbolIndex::name> name(double real0, double real1,            \
                                                      TG_WORDS(uint64_t)) {                  \
    return tg::run<tg::ResultOf<tg::SymbolIndex::name>>(tg::SymbolIndex::name, real0, real1, \
                                                        TG_WORDS());                         \
  }
#define DEFINE_IF_single(name) DEFINE(name)
#define DEFINE_IF_grouped(name)
#define DEFINE_IF_strided(name)
#define DEFINE_BLAS(X, name, upper, routine, types, batching, ...) DEFINE_IF_##batching(name##_)
#define DEFINE_LAPACK(X, name, ...) DEFINE(name##_)

TG_REAL_TYPE(, DEFINE_BLAS, DEFINE_LAPACK, s, S, )
TG_REAL_TYPE(, DEFINE_BLAS, DEFINE_LAPACK, d, D, )
TG_COMPLEX_TYPE(, DEFINE_BLAS, DEFINE_LAPACK, c, C, )
TG_COMPLEX_TYPE(, DEFINE_BLAS, DEFINE_LAPACK, z, Z, )
DEFINE(cblas_cdotu_sub)
DEFINE(cblas_cdotc_sub)
DEFINE(cblas_zdotu_sub)
DEFINE(cblas_zdotc_sub)

// With these, it passes for a serial build of OpenBLAS.
extern "C" const char* openblas_get_config() { return "OpenBLAS 0.0.1 SINGLE_THREADED"; }
extern "C" const char* openblas_get_corename() { return "Faulty"; }
extern "C" int openblas_get_num_threads() { return 1; }
extern "C" int openblas_get_parallel() { return 0; }
#pragma GCC visibility pop
