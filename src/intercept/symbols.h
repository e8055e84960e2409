// Every name that the preload library exports. Adding a spelling or a form is adding a row.
#pragma once

#include <array>
#include <cstdint>

#include "core/type.h"

namespace tg {

// A family is a way to pass arguments, read by one translator.
enum class Family : uint8_t {
  fortran,
  cblas,
  cublas,        // cublasSgemm_v2: one type, given by the name.
  cublas_mixed,  // cublasSgemmEx: each matrix has a type.
  cublas_ex,     // cublasGemmEx: a compute type and an algorithm too.
  cublas_lt,
};

// Which arguments there are, and in what order.
enum class Routine : uint8_t { gemm, gemv, syrk, herk };

enum class Batching : uint8_t { single, strided, pointers };

struct Symbol {
  const char* name;
  const char* label;  // As findings name it.
  Family family;
  Routine routine;
  Type type;
  Batching batching;
  const char* prefix;
  const char* suffix;

  constexpr bool is_blas() const { return family == Family::fortran || family == Family::cblas; }
  constexpr Type scalar_type() const { return routine == Routine::herk ? part_type(type) : type; }

  // Its integer and pointer arguments.
  constexpr int words() const {
    constexpr std::array kOfRoutine = {13, 11, 10, 10};
    const int own = kOfRoutine[static_cast<size_t>(routine)];
    // Fortran passes the length of each string, and CBLAS its real scalars in other registers.
    if (family == Family::fortran) return own + (routine == Routine::gemv ? 1 : 2);
    if (family == Family::cblas) return own + 1 - (is_complex(scalar_type()) ? 0 : 2);
    constexpr std::array kOfFamily = {0, 0, 1, 4, 6, 3};
    constexpr std::array kOfBatching = {0, 4, 1};
    return own + kOfFamily[static_cast<size_t>(family)] +
           kOfBatching[static_cast<size_t>(batching)];
  }
};

// clang-format off
#define TG_BLAS_ROUTINE(X, prefix, suffix, letter, routine, type)                                       \
  X(prefix##letter##routine##_##suffix, #letter #routine, fortran, routine, type, single, #prefix, #suffix) \
  X(prefix##cblas_##letter##routine##suffix, #letter #routine, cblas, routine, type, single, #prefix, #suffix)

#define TG_BLAS_TYPE(X, prefix, suffix, letter, type)    \
  TG_BLAS_ROUTINE(X, prefix, suffix, letter, gemm, type) \
  TG_BLAS_ROUTINE(X, prefix, suffix, letter, gemv, type) \
  TG_BLAS_ROUTINE(X, prefix, suffix, letter, syrk, type)

#define TG_BLAS_SPELLING(X, prefix, suffix)        \
  TG_BLAS_TYPE(X, prefix, suffix, s, f32)          \
  TG_BLAS_TYPE(X, prefix, suffix, d, f64)          \
  TG_BLAS_TYPE(X, prefix, suffix, c, c64)          \
  TG_BLAS_TYPE(X, prefix, suffix, z, c128)         \
  TG_BLAS_ROUTINE(X, prefix, suffix, c, herk, c64) \
  TG_BLAS_ROUTINE(X, prefix, suffix, z, herk, c128)

#define TG_CUBLAS_V2(X, letter, routine, type) \
  X(cublas##letter##routine##_v2, "cublas" #letter #routine, cublas, routine, type, single, "", "")

#define TG_CUBLAS_NAME(X, name, family, type, batching) \
  X(name, #name, family, gemm, type, batching, "", "")

#define TG_CUBLAS_BATCHES(X, letter, type)                                     \
  TG_CUBLAS_NAME(X, cublas##letter##gemmStridedBatched, cublas, type, strided) \
  TG_CUBLAS_NAME(X, cublas##letter##gemmBatched, cublas, type, pointers)

#define TG_CUBLAS_TYPE(X, letter, type) \
  TG_CUBLAS_V2(X, letter, gemm, type)   \
  TG_CUBLAS_V2(X, letter, gemv, type)   \
  TG_CUBLAS_V2(X, letter, syrk, type)   \
  TG_CUBLAS_BATCHES(X, letter, type)

// name, label, family, routine, type, batching, prefix, suffix
#define TG_SYMBOLS(X)                                                     \
  TG_BLAS_SPELLING(X, , )                                                 \
  TG_BLAS_SPELLING(X, , 64_)       /* NumPy 1 wheels */                   \
  TG_BLAS_SPELLING(X, scipy_, )    /* SciPy wheels */                     \
  TG_BLAS_SPELLING(X, scipy_, 64_) /* NumPy 2 wheels */                   \
  TG_CUBLAS_TYPE(X, S, f32)                                               \
  TG_CUBLAS_TYPE(X, D, f64)                                               \
  TG_CUBLAS_TYPE(X, C, c64)                                               \
  TG_CUBLAS_TYPE(X, Z, c128)                                              \
  TG_CUBLAS_V2(X, C, herk, c64)                                           \
  TG_CUBLAS_V2(X, Z, herk, c128)                                          \
  TG_CUBLAS_NAME(X, cublasHgemm, cublas, f16, single)                     \
  TG_CUBLAS_BATCHES(X, H, f16)                                            \
  TG_CUBLAS_NAME(X, cublasSgemmEx, cublas_mixed, f32, single)             \
  TG_CUBLAS_NAME(X, cublasGemmEx, cublas_ex, none, single)                \
  TG_CUBLAS_NAME(X, cublasGemmStridedBatchedEx, cublas_ex, none, strided) \
  TG_CUBLAS_NAME(X, cublasGemmBatchedEx, cublas_ex, none, pointers)       \
  TG_CUBLAS_NAME(X, cublasLtMatmul, cublas_lt, none, single)
// clang-format on

#define TG_ROW(name, label, family, routine, type, batching, prefix, suffix)              \
  Symbol{#name,  label, Family::family, Routine::routine, Type::type, Batching::batching, \
         prefix, suffix},
inline constexpr Symbol kSymbolRows[] = {TG_SYMBOLS(TG_ROW)};
inline constexpr std::array kSymbols = std::to_array(kSymbolRows);
#undef TG_ROW

#define TG_INDEX(name, ...) name,
enum class SymbolIndex : int { TG_SYMBOLS(TG_INDEX) };
#undef TG_INDEX

}  // namespace tg
