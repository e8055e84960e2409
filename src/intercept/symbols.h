// The table of every routine that the preload library exports. The exports, their indices and their
// descriptions are all generated from TG_SYMBOLS, so a new spelling of a routine needs only a new
// row. CONTRIBUTING.md says how to add a routine.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "core/routines.h"
#include "intercept/gpu_signatures.h"

namespace tg {

// A family is a way to pass arguments, read by one translator.
enum class Family : uint8_t {
  fortran,
  cblas,
  cublas,        // cublasSgemm_v2: the types are given by the name.
  cublas_mixed,  // cublasSgemmEx: each matrix has a type.
  cublas_ex,     // cublasGemmEx: a compute type too, and an algorithm unless it is grouped.
  cublas_lt,
  // These two are for the routines that are not products. gpu_signatures.h has their arguments.
  cublas_routine,
  cusolver,
};

// In a grouped call each argument is an array with a value for each group, and each group is a
// batch of pointers.
enum class Batching : uint8_t { single, strided, pointers, grouped };

// The types of the accumulator, of A and B, and of C.
struct SymbolTypes {
  Type sum;
  Type input = sum;
  Type output = input;
};

// These are named by the letters in the routines' names. `given` means that the call states them.
namespace symbol_types {
inline constexpr SymbolTypes given{Type::none}, s{Type::f32}, d{Type::f64}, c{Type::c64},
    z{Type::c128}, h{Type::f16}, hsh{Type::f32, Type::f16}, hss{Type::f32, Type::f16, Type::f32},
    tst{Type::f32, Type::bf16}, tss{Type::f32, Type::bf16, Type::f32};
}

// Its strings are arrays, because the loader would have to relocate pointers in every process.
struct Symbol {
  char name[40];
  char label[32];  // The routine's name in findings.
  Family family;
  Routine routine;
  SymbolTypes types;
  Batching batching;
  char prefix[8];
  char suffix[4];

  // LAPACK's routines count too.
  constexpr bool is_blas() const { return family == Family::fortran || family == Family::cblas; }
  // Returns whether it is a name such as dgemm or DGEMM, which programs also use for their own
  // functions and variables.
  constexpr bool is_ambiguous() const {
    return family == Family::fortran && *suffix == '\0' && !std::string_view(name).ends_with('_');
  }
  constexpr Type scalar_type() const {
    return routine == Routine::herk ? part_type(types.sum) : types.sum;
  }
  constexpr bool is_gpu_routine() const { return family >= Family::cublas_routine; }
  constexpr bool is_herkx() const { return std::string_view(label).ends_with("herkx"); }
  // The symbol must be a GPU routine.
  constexpr std::string_view gpu_signature() const {
    const bool batched = batching != Batching::single;
    if (family == Family::cublas_routine) return cublas_signature(routine, batched);
    return types.sum == Type::none ? generic_cusolver_signature(routine)
                                   : cusolver_signature(routine, batched);
  }
  // Compilers differ in whether such a function returns its value in registers, or stores it
  // through a hidden first argument. It is forwarded in a way that suits both.
  constexpr bool returns_complex() const {
    return family == Family::fortran && is_dot(routine) && routine != Routine::dot;
  }
  constexpr bool returns_real() const {
    return (routine == Routine::dot && is_blas()) || returns_complex();
  }
  // Returns whether --fast may route it.
  constexpr bool routable() const {
    if (!is_blas()) return routine == Routine::gemm;
    return is_product(routine) && batching != Batching::grouped && types.input == types.sum;
  }

  // Returns the number of its integer and pointer arguments.
  constexpr int words() const {
    // The arguments that each Batching adds: strides and a count, a count, or the groups' sizes.
    constexpr std::array kOfBatching = {0, 4, 1, 2};
    const bool grouped = batching == Batching::grouped;
    const RoutineInfo& row = info(routine);
    // Two releases of OpenBLAS give gemmt one more size, which must be forwarded too.
    const int own = row.arguments(types.sum) + (routine == Routine::gemmt ? 1 : 0) +
                    kOfBatching[static_cast<size_t>(batching)];
    switch (family) {
      case Family::fortran:  // It adds the length of each string.
        return own + row.count(Parameter::Kind::option, types.sum);
      case Family::cblas:  // It adds the order. Real scalars go in floating-point registers.
        return own + (is_dot(routine) ? 0 : 1) - (grouped ? 0 : row.real_scalars(types.sum));
      case Family::cublas:  // It adds the handle.
        return own + 1;
      case Family::cublas_mixed:  // It adds the handle and three types.
        return own + 4;
      case Family::cublas_ex:  // It also adds a compute type and, unless grouped, an algorithm.
        return own + (grouped ? 5 : 6);
      case Family::cublas_lt:
        return 16;
      case Family::cublas_routine:
      case Family::cusolver:
        return words_in(gpu_signature());
    }
    return 0;
  }
};

// clang-format off
// In the three lists of routines, `l` and `L` are the type's letter. B gives the spellings of a BLAS
// routine, and F those of a routine that has only a Fortran form.
#define TG_ANY_TYPE(X, B, F, l, L, ...)                                                         \
  B(X, l##gemm, L##GEMM, gemm, l, single, __VA_ARGS__)                                          \
  B(X, l##gemm_batch, L##GEMM_BATCH, gemm, l, grouped, __VA_ARGS__)                             \
  B(X, l##gemm_batch_strided, L##GEMM_BATCH_STRIDED, gemm, l, strided, __VA_ARGS__)             \
  B(X, l##gemv, L##GEMV, gemv, l, single, __VA_ARGS__)                                          \
  B(X, l##syrk, L##SYRK, syrk, l, single, __VA_ARGS__)                                          \
  B(X, l##symm, L##SYMM, symm, l, single, __VA_ARGS__)                                          \
  B(X, l##trmm, L##TRMM, trmm, l, single, __VA_ARGS__)                                          \
  B(X, l##trsm, L##TRSM, trsm, l, single, __VA_ARGS__)                                          \
  B(X, l##syr2k, L##SYR2K, syr2k, l, single, __VA_ARGS__)                                       \
  B(X, l##gemmt, L##GEMMT, gemmt, l, single, __VA_ARGS__)                                       \
  B(X, l##gemmtr, L##GEMMTR, gemmt, l, single, __VA_ARGS__)                                     \
  B(X, l##symv, L##SYMV, symv, l, single, __VA_ARGS__)                                          \
  B(X, l##trmv, L##TRMV, trmv, l, single, __VA_ARGS__)                                          \
  B(X, l##trsv, L##TRSV, trsv, l, single, __VA_ARGS__)                                          \
  F(X, l##gesv, L##GESV, gesv, l, __VA_ARGS__)                                                  \
  F(X, l##getrf, L##GETRF, getrf, l, __VA_ARGS__)                                               \
  F(X, l##getrs, L##GETRS, getrs, l, __VA_ARGS__)                                               \
  F(X, l##getri, L##GETRI, getri, l, __VA_ARGS__)                                               \
  F(X, l##posv, L##POSV, posv, l, __VA_ARGS__)                                                  \
  F(X, l##potrf, L##POTRF, potrf, l, __VA_ARGS__)                                               \
  F(X, l##potrs, L##POTRS, potrs, l, __VA_ARGS__)                                               \
  F(X, l##potri, L##POTRI, potri, l, __VA_ARGS__)                                               \
  F(X, l##trtrs, L##TRTRS, trtrs, l, __VA_ARGS__)                                               \
  F(X, l##trtri, L##TRTRI, trtri, l, __VA_ARGS__)                                               \
  F(X, l##geqrf, L##GEQRF, geqrf, l, __VA_ARGS__)                                               \
  F(X, l##geqp3, L##GEQP3, geqp3, l, __VA_ARGS__)                                               \
  F(X, l##gels, L##GELS, gels, l, __VA_ARGS__)                                                  \
  F(X, l##gelsd, L##GELSD, gelsd, l, __VA_ARGS__)                                               \
  F(X, l##gelss, L##GELSS, gelss, l, __VA_ARGS__)                                               \
  F(X, l##gelsy, L##GELSY, gelsy, l, __VA_ARGS__)                                               \
  F(X, l##geev, L##GEEV, geev, l, __VA_ARGS__)                                                  \
  F(X, l##gesvd, L##GESVD, gesvd, l, __VA_ARGS__)                                               \
  F(X, l##gesdd, L##GESDD, gesdd, l, __VA_ARGS__)

#define TG_REAL_TYPE(X, B, F, l, L, ...)                                                        \
  TG_ANY_TYPE(X, B, F, l, L, __VA_ARGS__)                                                       \
  B(X, l##dot, L##DOT, dot, l, single, __VA_ARGS__)                                             \
  F(X, l##orgqr, L##ORGQR, orgqr, l, __VA_ARGS__)                                               \
  F(X, l##ormqr, L##ORMQR, ormqr, l, __VA_ARGS__)                                               \
  F(X, l##syev, L##SYEV, syev, l, __VA_ARGS__)                                                  \
  F(X, l##syevd, L##SYEVD, syevd, l, __VA_ARGS__)                                               \
  F(X, l##syevr, L##SYEVR, syevr, l, __VA_ARGS__)                                               \
  F(X, l##syevx, L##SYEVX, syevx, l, __VA_ARGS__)

#define TG_COMPLEX_TYPE(X, B, F, l, L, ...)                                                     \
  TG_ANY_TYPE(X, B, F, l, L, __VA_ARGS__)                                                       \
  B(X, l##herk, L##HERK, herk, l, single, __VA_ARGS__)                                          \
  B(X, l##hemm, L##HEMM, hemm, l, single, __VA_ARGS__)                                          \
  B(X, l##her2k, L##HER2K, her2k, l, single, __VA_ARGS__)                                       \
  B(X, l##hemv, L##HEMV, hemv, l, single, __VA_ARGS__)                                          \
  F(X, l##dotu, L##DOTU, dotu, l, __VA_ARGS__)                                                  \
  F(X, l##dotc, L##DOTC, dotc, l, __VA_ARGS__)                                                  \
  F(X, l##ungqr, L##UNGQR, orgqr, l, __VA_ARGS__)                                               \
  F(X, l##unmqr, L##UNMQR, ormqr, l, __VA_ARGS__)                                               \
  F(X, l##heev, L##HEEV, syev, l, __VA_ARGS__)                                                  \
  F(X, l##heevd, L##HEEVD, syevd, l, __VA_ARGS__)                                               \
  F(X, l##heevr, L##HEEVR, syevr, l, __VA_ARGS__)                                               \
  F(X, l##heevx, L##HEEVX, syevx, l, __VA_ARGS__)

#define TG_ALL_TYPES(X, B, F, ...)                                                              \
  TG_REAL_TYPE(X, B, F, s, S, __VA_ARGS__)                                                      \
  TG_REAL_TYPE(X, B, F, d, D, __VA_ARGS__)                                                      \
  TG_COMPLEX_TYPE(X, B, F, c, C, __VA_ARGS__)                                                   \
  TG_COMPLEX_TYPE(X, B, F, z, Z, __VA_ARGS__)                                                   \
  B(X, gemm_bf16bf16f32, GEMM_BF16BF16F32, gemm, tss, single, __VA_ARGS__)

// `tail` follows a Fortran name, and `suffix` any other.
#define TG_CBLAS(X, name, routine, types, batching, prefix, suffix)                             \
  X(prefix##cblas_##name##suffix, #name, cblas, routine, types, batching, #prefix, #suffix)

#define TG_BLAS(X, name, upper, routine, types, batching, prefix, tail, suffix)                 \
  X(prefix##name##tail, #name, fortran, routine, types, batching, #prefix, #suffix)             \
  TG_CBLAS(X, name, routine, types, batching, prefix, suffix)

#define TG_LAPACK(X, name, upper, routine, types, prefix, tail, suffix)                         \
  X(prefix##name##tail, #name, fortran, routine, types, single, #prefix, #suffix)

#define TG_BLAS_SPELLING(X, prefix, tail, suffix)                                               \
  TG_ALL_TYPES(X, TG_BLAS, TG_LAPACK, prefix, tail, suffix)                                     \
  TG_BLAS(X, sbgemm, , gemm, tss, single, prefix, tail, suffix)                                 \
  TG_BLAS(X, sbgemv, , gemv, tss, single, prefix, tail, suffix)                                 \
  TG_CBLAS(X, cdotu_sub, dotu, c, single, prefix, suffix)                                       \
  TG_CBLAS(X, cdotc_sub, dotc, c, single, prefix, suffix)                                       \
  TG_CBLAS(X, zdotu_sub, dotu, z, single, prefix, suffix)                                       \
  TG_CBLAS(X, zdotc_sub, dotc, z, single, prefix, suffix)

// MKL also has each Fortran routine without an underscore, and in upper case.
#define TG_MKL(X, name, upper, routine, types, batching, ...)                                   \
  X(name, #name, fortran, routine, types, batching, "", "")                                     \
  X(upper, #name, fortran, routine, types, batching, "", "")                                    \
  X(upper##_64, #name, fortran, routine, types, batching, "", "_64")

#define TG_MKL_LAPACK(X, name, upper, routine, types, ...)                                      \
  TG_MKL(X, name, upper, routine, types, single, )

#define TG_CUBLAS_AS(X, name, label, family, routine, types, batching)                          \
  X(name, label, family, routine, types, batching, "", "")                                      \
  X(name##_64, label, family, routine, types, batching, "", "_64")

#define TG_CUBLAS(X, name, ...) TG_CUBLAS_AS(X, name, #name, __VA_ARGS__)
#define TG_CUBLAS_V2(X, name, routine, types)                                                   \
  TG_CUBLAS_AS(X, name##_v2, #name, cublas, routine, types, single)

#define TG_CUBLAS_BATCHES(X, name, routine, types)                                              \
  TG_CUBLAS(X, name##StridedBatched, cublas, routine, types, strided)                           \
  TG_CUBLAS(X, name##Batched, cublas, routine, types, pointers)

#define TG_CUBLAS_TYPE(X, letter, types)                                                        \
  TG_CUBLAS_V2(X, cublas##letter##gemm, gemm, types)                                            \
  TG_CUBLAS_V2(X, cublas##letter##gemv, gemv, types)                                            \
  TG_CUBLAS_V2(X, cublas##letter##syrk, syrk, types)                                            \
  TG_CUBLAS_BATCHES(X, cublas##letter##gemm, gemm, types)                                       \
  TG_CUBLAS_BATCHES(X, cublas##letter##gemv, gemv, types)

#define TG_CUBLAS_ROUTINE(X, name, routine, types)                                              \
  TG_CUBLAS_AS(X, name##_v2, #name, cublas_routine, routine, types, single)
#define TG_ONE_WIDTH(X, name, family, routine, types, batching)                                 \
  X(name, #name, family, routine, types, batching, "", "")

#define TG_GPU_ROUTINES(X, L, l)                                                                \
  TG_CUBLAS_ROUTINE(X, cublas##L##symm, symm, l)                                                \
  TG_CUBLAS_ROUTINE(X, cublas##L##trmm, trmm, l)                                                \
  TG_CUBLAS_ROUTINE(X, cublas##L##trsm, trsm, l)                                                \
  TG_CUBLAS_ROUTINE(X, cublas##L##syr2k, syr2k, l)                                              \
  TG_CUBLAS_ROUTINE(X, cublas##L##symv, symv, l)                                                \
  TG_CUBLAS_ROUTINE(X, cublas##L##trmv, trmv, l)                                                \
  TG_CUBLAS_ROUTINE(X, cublas##L##trsv, trsv, l)                                                \
  TG_CUBLAS(X, cublas##L##syrkx, cublas_routine, gemmt, l, single)                              \
  TG_CUBLAS(X, cublas##L##trsmBatched, cublas_routine, trsm, l, pointers)                       \
  TG_ONE_WIDTH(X, cublas##L##getrfBatched, cublas_routine, getrf, l, pointers)                  \
  TG_ONE_WIDTH(X, cublas##L##getrsBatched, cublas_routine, getrs, l, pointers)                  \
  TG_ONE_WIDTH(X, cusolverDn##L##getrf, cusolver, getrf, l, single)                             \
  TG_ONE_WIDTH(X, cusolverDn##L##getrs, cusolver, getrs, l, single)                             \
  TG_ONE_WIDTH(X, cusolverDn##L##potrf, cusolver, potrf, l, single)                             \
  TG_ONE_WIDTH(X, cusolverDn##L##potrs, cusolver, potrs, l, single)                             \
  TG_ONE_WIDTH(X, cusolverDn##L##potrfBatched, cusolver, potrf, l, pointers)                    \
  TG_ONE_WIDTH(X, cusolverDn##L##potrsBatched, cusolver, potrs, l, pointers)

#define TG_COMPLEX_GPU_ROUTINES(X, L, l)                                                        \
  TG_GPU_ROUTINES(X, L, l)                                                                      \
  TG_CUBLAS_ROUTINE(X, cublas##L##hemm, hemm, l)                                                \
  TG_CUBLAS_ROUTINE(X, cublas##L##her2k, her2k, l)                                              \
  TG_CUBLAS_ROUTINE(X, cublas##L##hemv, hemv, l)                                                \
  TG_CUBLAS_ROUTINE(X, cublas##L##dotu, dotu, l)                                                \
  TG_CUBLAS_ROUTINE(X, cublas##L##dotc, dotc, l)                                                \
  TG_CUBLAS(X, cublas##L##herkx, cublas_routine, gemmt, l, single)

#define TG_ALL_GPU_ROUTINES(X)                                                                  \
  TG_GPU_ROUTINES(X, S, s)                                                                      \
  TG_GPU_ROUTINES(X, D, d)                                                                      \
  TG_COMPLEX_GPU_ROUTINES(X, C, c)                                                              \
  TG_COMPLEX_GPU_ROUTINES(X, Z, z)                                                              \
  TG_CUBLAS_ROUTINE(X, cublasSdot, dot, s)                                                      \
  TG_CUBLAS_ROUTINE(X, cublasDdot, dot, d)                                                      \
  TG_ONE_WIDTH(X, cusolverDnXgetrf, cusolver, getrf, given, single)                             \
  TG_ONE_WIDTH(X, cusolverDnXgetrs, cusolver, getrs, given, single)                             \
  TG_ONE_WIDTH(X, cusolverDnXpotrf, cusolver, potrf, given, single)                             \
  TG_ONE_WIDTH(X, cusolverDnXpotrs, cusolver, potrs, given, single)

// Calls X(name, label, family, routine, types, batching, prefix, suffix) for each symbol.
#define TG_SYMBOLS(X)                                                                           \
  TG_BLAS_SPELLING(X, , _, )                                                                    \
  TG_BLAS_SPELLING(X, , _64_, 64_)       /* NumPy 1 wheels, Julia */                            \
  TG_BLAS_SPELLING(X, , _64, _64)        /* MKL's and netlib's 64-bit API */                    \
  TG_BLAS_SPELLING(X, scipy_, _, )       /* SciPy wheels */                                     \
  TG_BLAS_SPELLING(X, scipy_, _64_, 64_) /* NumPy 2 wheels */                                   \
  TG_ALL_TYPES(X, TG_MKL, TG_MKL_LAPACK, )                                                      \
  TG_CUBLAS_TYPE(X, S, s)                                                                       \
  TG_CUBLAS_TYPE(X, D, d)                                                                       \
  TG_CUBLAS_TYPE(X, C, c)                                                                       \
  TG_CUBLAS_TYPE(X, Z, z)                                                                       \
  TG_CUBLAS_V2(X, cublasCherk, herk, c)                                                         \
  TG_CUBLAS_V2(X, cublasZherk, herk, z)                                                         \
  TG_CUBLAS(X, cublasHgemm, cublas, gemm, h, single)                                            \
  TG_CUBLAS_BATCHES(X, cublasHgemm, gemm, h)                                                    \
  TG_CUBLAS_BATCHES(X, cublasHSHgemv, gemv, hsh)                                                \
  TG_CUBLAS_BATCHES(X, cublasHSSgemv, gemv, hss)                                                \
  TG_CUBLAS_BATCHES(X, cublasTSTgemv, gemv, tst)                                                \
  TG_CUBLAS_BATCHES(X, cublasTSSgemv, gemv, tss)                                                \
  TG_CUBLAS(X, cublasCgemm3m, cublas, gemm, c, single)                                          \
  TG_CUBLAS(X, cublasZgemm3m, cublas, gemm, z, single)                                          \
  TG_CUBLAS_BATCHES(X, cublasCgemm3m, gemm, c)                                                  \
  TG_CUBLAS(X, cublasSgemmGroupedBatched, cublas, gemm, s, grouped)                             \
  TG_CUBLAS(X, cublasDgemmGroupedBatched, cublas, gemm, d, grouped)                             \
  TG_CUBLAS(X, cublasSgemmEx, cublas_mixed, gemm, s, single)                                    \
  TG_CUBLAS(X, cublasCgemmEx, cublas_mixed, gemm, c, single)                                    \
  TG_CUBLAS(X, cublasCgemm3mEx, cublas_mixed, gemm, c, single)                                  \
  TG_CUBLAS(X, cublasGemmEx, cublas_ex, gemm, given, single)                                    \
  TG_CUBLAS(X, cublasGemmStridedBatchedEx, cublas_ex, gemm, given, strided)                     \
  TG_CUBLAS(X, cublasGemmBatchedEx, cublas_ex, gemm, given, pointers)                           \
  TG_CUBLAS(X, cublasGemmGroupedBatchedEx, cublas_ex, gemm, given, grouped)                     \
  TG_ALL_GPU_ROUTINES(X)                                                                        \
  X(cublasLtMatmul, "cublasLtMatmul", cublas_lt, gemm, given, single, "", "")
// clang-format on

#define TG_ROW(name, label, family, routine, types, batching, prefix, suffix)                      \
  Symbol{#name,  label, Family::family, Routine::routine, symbol_types::types, Batching::batching, \
         prefix, suffix},
inline constexpr Symbol kSymbolRows[] = {TG_SYMBOLS(TG_ROW)};
inline constexpr std::span kSymbols = kSymbolRows;
#undef TG_ROW

#define TG_INDEX(name, ...) name,
enum class SymbolIndex : int { TG_SYMBOLS(TG_INDEX) };
#undef TG_INDEX

}  // namespace tg
