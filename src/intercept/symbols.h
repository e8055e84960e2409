// Every name that the preload library exports. Adding a spelling or a form is adding a row.
#pragma once

#include <array>
#include <cstdint>

#include "core/type.h"

namespace tg {

// A family is an order of arguments, read by one function of translate.h.
enum class Family : uint8_t {
  fortran,
  cblas,
  cublas,        // cublasSgemm_v2: one type, given by the name.
  cublas_mixed,  // cublasSgemmEx: each matrix has a type.
  cublas_ex,     // cublasGemmEx: a compute type and an algorithm too.
  cublas_lt,
};

struct Symbol {
  const char* name;
  const char* routine;  // As findings name it.
  Family family;
  Type type;
  bool strided_batch;
  const char* prefix;
  const char* suffix;

  // Its integer and pointer arguments. Fortran's two hidden string lengths are among them.
  constexpr int words() const {
    constexpr std::array kWords = {15, 12, 14, 17, 19, 16};
    return kWords[static_cast<size_t>(family)] + (strided_batch ? 4 : 0);
  }
};

// clang-format off
#define TG_BLAS_SPELLING(X, prefix, suffix)                                          \
  X(prefix##sgemm_##suffix, "sgemm", fortran, f32, false, #prefix, #suffix)          \
  X(prefix##dgemm_##suffix, "dgemm", fortran, f64, false, #prefix, #suffix)          \
  X(prefix##cblas_sgemm##suffix, "sgemm", cblas, f32, false, #prefix, #suffix)       \
  X(prefix##cblas_dgemm##suffix, "dgemm", cblas, f64, false, #prefix, #suffix)

// name, routine, family, type, strided batch, prefix, suffix
#define TG_SYMBOLS(X)                                                                         \
  TG_BLAS_SPELLING(X, , )                                                                     \
  TG_BLAS_SPELLING(X, , 64_)       /* NumPy 1 wheels */                                       \
  TG_BLAS_SPELLING(X, scipy_, )    /* SciPy wheels */                                         \
  TG_BLAS_SPELLING(X, scipy_, 64_) /* NumPy 2 wheels */                                       \
  X(cublasSgemm_v2, "cublasSgemm", cublas, f32, false, "", "")                                \
  X(cublasDgemm_v2, "cublasDgemm", cublas, f64, false, "", "")                                \
  X(cublasSgemmStridedBatched, "cublasSgemmStridedBatched", cublas, f32, true, "", "")        \
  X(cublasDgemmStridedBatched, "cublasDgemmStridedBatched", cublas, f64, true, "", "")        \
  X(cublasSgemmEx, "cublasSgemmEx", cublas_mixed, f32, false, "", "")                         \
  X(cublasGemmEx, "cublasGemmEx", cublas_ex, none, false, "", "")                             \
  X(cublasGemmStridedBatchedEx, "cublasGemmStridedBatchedEx", cublas_ex, none, true, "", "")  \
  X(cublasLtMatmul, "cublasLtMatmul", cublas_lt, none, false, "", "")
// clang-format on

#define TG_ROW(name, routine, family, type, batch, prefix, suffix) \
  Symbol{#name, routine, Family::family, Type::type, batch, prefix, suffix},
inline constexpr std::array kSymbols = {TG_SYMBOLS(TG_ROW)};
#undef TG_ROW

#define TG_INDEX(name, ...) name,
enum class SymbolIndex : int { TG_SYMBOLS(TG_INDEX) };
#undef TG_INDEX

}  // namespace tg
