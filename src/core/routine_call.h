// The description of a call of a BLAS or LAPACK routine, by its arguments.
//
// core/routines.h has a row for each routine, which says what its arguments are. Whatever does not
// depend on the mathematics works from that row alone: reading a call, saving and hashing its
// inputs, capturing it, and calling it again. So a routine needs only a row and a check.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "core/operation_kind.h"
#include "core/tensor_view.h"

namespace tg {

// In the order of kRoutines. One name stands for all types, so `syev` is also `heev`.
// clang-format off
enum class Routine : uint8_t {
  gemm, gemv, syrk, herk,
  symm, hemm, trmm, trsm, syr2k, her2k, gemmt, symv, hemv, trmv, trsv, dot, dotu, dotc,
  gesv, getrf, getrs, getri, posv, potrf, potrs, potri, trtrs, trtri,
  geqrf, geqp3, orgqr, ormqr, gels, gelsd, gelss, gelsy,
  syev, syevd, syevr, syevx, geev, gesvd, gesdd,
};
// clang-format on

// These four are described as a Gemm, which --fast can route. Any other is a RoutineCall.
constexpr bool is_product(Routine routine) { return routine <= Routine::herk; }
constexpr bool is_dot(Routine routine) {
  return routine >= Routine::dot && routine <= Routine::dotc;
}
constexpr bool is_lapack(Routine routine) { return routine >= Routine::gesv; }
// LU, Cholesky and LAPACK's triangular routines, with their solves and inverses.
constexpr bool is_elimination(Routine routine) {
  return routine >= Routine::gesv && routine <= Routine::trtri;
}
constexpr bool is_least_squares(Routine routine) {
  return routine >= Routine::gels && routine <= Routine::gelsy;
}
// The eigenvalue problems and the SVD.
constexpr bool is_spectral(Routine routine) { return routine >= Routine::syev; }

struct RoutineCall;

struct ArrayArgument {
  void* data = nullptr;
  int64_t stride = 1;  // A matrix's leading dimension, or a vector's increment.
};

// One of a call's arrays, as the call finds it or as it leaves it.
struct CallArray {
  ArrayArgument RoutineCall::*argument;
  TensorView view;
  bool overwritten = false;  // It is an input whose memory the call writes.
  bool is_matrix = false;    // Its argument has a leading dimension.
};

struct RoutineCall {
  Routine routine = Routine::gemm;
  Type type = Type::f64;
  bool cblas = false;
  bool row_major = false;
  bool uses_int64 = false;

  // Each option is an upper-case letter, or 0 if the routine lacks it.
  char side = 0, triangle = 0, op = 0, op_b = 0, diagonal = 0, job = 0, right_job = 0, range = 0;
  // A routine without m has n in its place. In LAPACK, k is also the number of right-hand sides.
  int64_t m = 0, n = 0, k = 0;
  int64_t first_index = 0, last_index = 0;  // These and the limits select eigenvalues.
  Number alpha{1}, beta, lower_limit, upper_limit, tolerance;

  ArrayArgument a, b, c, tau, pivots;
  ArrayArgument values, imaginary_parts, left_vectors, right_vectors;
  ArrayArgument count;   // The eigenvalues that were found, or the rank.
  ArrayArgument status;  // LAPACK's `info`.

  // The rest apply to cuBLAS and cuSOLVER. Their `status` has 32 bits, their `pivots` may be null,
  // and their trmm writes to `c`.
  Memory memory = Memory::host;
  bool allows_tf32 = false;
  bool result_on_host = false;  // The call waits for its dot product, and stores it on the host.
  // Each matrix is an array of `batch` pointers. The members' pivots and statuses follow each
  // other.
  bool batched = false;
  int64_t batch = 1;
  // If one of these is set, it is read in stream order, and `alpha` or `beta` is 1 in its place.
  const void* device_alpha = nullptr;
  const void* device_beta = nullptr;

  // The order of a square A that multiplies from `side`.
  int64_t order() const { return side == 'R' ? n : m; }
  int64_t least() const { return std::min(m, n); }
  // cuBLAS has gemmt only as syrkx, and as herkx, which this recognises.
  bool is_herkx() const {
    return memory == Memory::device && routine == Routine::gemmt && (op == 'C' || op_b == 'C');
  }
  bool transposes() const { return op == 'T' || op == 'C'; }

  int64_t integer_at(const ArrayArgument& array, int64_t index = 0) const {
    return uses_int64 ? static_cast<const int64_t*>(array.data)[index]
                      : static_cast<const int32_t*>(array.data)[index];
  }
  void set_integer(const ArrayArgument& array, int64_t index, int64_t value) const;

  // These return a view without elements if the call does not read, or does not produce, the array.
  TensorView input(ArrayArgument RoutineCall::*argument) const;
  TensorView output(ArrayArgument RoutineCall::*argument) const;
  // These leave out the arrays without elements. The outputs' sizes may depend on what the call
  // found, so they are known only after it.
  std::vector<CallArray> inputs() const;
  std::vector<CallArray> outputs() const;

  // For example "zheevd".
  std::string name() const;
  // A BLAS routine has the sizes of the product that it computes or solves.
  Sizes sizes() const;
  bool empty() const;
  double flops() const;
};

// The first argument of a call that breaks the rules of the reference BLAS or LAPACK.
struct IllegalArgument {
  const char* name = nullptr;  // It is null if there is none.
  std::string reason;
};

IllegalArgument find_illegal_argument(const RoutineCall& call);
// It says the same without allocating.
bool are_arguments_legal(const RoutineCall& call);

// Returns the name of the argument that LAPACK means by an `info` of minus `position`, or null.
const char* argument_at(const RoutineCall& call, int64_t position);

}  // namespace tg
