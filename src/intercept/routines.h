// BLAS's routines as products. Every family has their arguments in the same order, and differs only
// in how it passes each; so a reader supplies op(), triangle(), integer(), scalar() and matrix().
#pragma once

#include <algorithm>

#include "intercept/translate.h"

namespace tg {

enum class Op : uint8_t { plain, transposed, adjoint, illegal };
enum class Triangle : uint8_t { upper, lower, illegal };

// A matrix argument. For a vector, `ld` is its increment.
struct Stored {
  void* data;
  Type type;
  int64_t ld;
  int64_t batch_stride = 0;
};

// Fills in a call's sizes, operands and scalars. Flattened into a glance, nothing is left of it but
// the sizes and their checks.
template <typename Reader>
class RoutineReader {
 public:
  RoutineReader(Reader& in, bool row_major, Gemm& gemm)
      : in_(in), row_major_(row_major), p_(gemm.problem), operands_(gemm.operands) {}

  // Returns what is illegal, or null.
  const char* read(Routine routine) {
    if (routine == Routine::gemm) gemm();
    if (routine == Routine::gemv) gemv();
    if (routine == Routine::syrk || routine == Routine::herk) rank_update(routine == Routine::herk);
    p_.c = p_.d;
    operands_.c = operands_.d;
    return (p_.m | p_.n | p_.k) < 0 ? "a size is negative" : flaw_;
  }

 private:
  void gemm() {
    const Op op_a = op();
    const Op op_b = op();
    p_.m = in_.integer();
    p_.n = in_.integer();
    p_.k = in_.integer();
    operands_.alpha = in_.scalar(0);
    operands_.a = lay_out(p_.a, in_.matrix(), op_a, p_.m, p_.k);
    operands_.b = lay_out(p_.b, in_.matrix(), op_b, p_.k, p_.n);
    operands_.beta = in_.scalar(1);
    operands_.d = lay_out(p_.d, in_.matrix(), Op::plain, p_.m, p_.n);
  }

  // x is B, and y is C and D.
  void gemv() {
    const Op op_a = op();
    p_.m = in_.integer();
    p_.k = in_.integer();
    if (op_a != Op::plain) std::swap(p_.m, p_.k);
    // Unlike gemm, it leaves y alone when there are no terms.
    p_.n = p_.k == 0 ? 0 : 1;
    operands_.alpha = in_.scalar(0);
    operands_.a = lay_out(p_.a, in_.matrix(), op_a, p_.m, p_.k);
    operands_.b = lay_out_vector(p_.b, in_.matrix(), p_.k);
    operands_.beta = in_.scalar(1);
    operands_.d = lay_out_vector(p_.d, in_.matrix(), p_.m);
  }

  // B is A, turned round.
  void rank_update(bool hermitian) {
    const Triangle triangle = in_.triangle();
    const Op op_a = op();
    p_.m = p_.n = in_.integer();
    p_.k = in_.integer();
    operands_.alpha = in_.scalar(0);
    operands_.a = operands_.b = lay_out(p_.a, in_.matrix(), op_a, p_.m, p_.k);
    operands_.beta = in_.scalar(1);
    operands_.d = lay_out(p_.d, in_.matrix(), Op::plain, p_.m, p_.n);
    p_.b = transposed(p_.a);
    p_.b.conjugate = hermitian && !p_.a.conjugate;
    p_.d.fill = triangle == Triangle::upper ? Fill::upper : Fill::lower;
    p_.d.hermitian = hermitian;
    if (triangle == Triangle::illegal) flaw_ = "its triangle is illegal";
    if (is_complex(p_.a.type) && op_a == (hermitian ? Op::transposed : Op::adjoint))
      flaw_ = "a transpose is illegal";
  }

  Op op() {
    const Op given = in_.op();
    if (given == Op::illegal) flaw_ = "a transpose is illegal";
    return given;
  }

  // `rows` and `cols` are those of op(X).
  void* lay_out(Operand& operand, const Stored& stored, Op op, int64_t rows, int64_t cols) {
    const bool row_major = row_major_ != (op != Op::plain);
    if (stored.ld < std::max<int64_t>(row_major ? cols : rows, 1))
      flaw_ = "a leading dimension is too small";
    operand.type = stored.type;
    operand.row_stride = row_major ? stored.ld : 1;
    operand.col_stride = row_major ? 1 : stored.ld;
    operand.batch_stride = stored.batch_stride;
    operand.conjugate = op == Op::adjoint && is_complex(stored.type);
    return stored.data;
  }

  // With a negative increment, the first element is the last in memory.
  void* lay_out_vector(Operand& operand, const Stored& stored, int64_t length) {
    if (stored.ld == 0) flaw_ = "an increment is 0";
    operand = stored.ld == 1 ? matrix(stored.type, std::max<int64_t>(length, 1), false)
                             : matrix(stored.type, stored.ld, true);
    return stored.ld > 0 || stored.data == nullptr
               ? stored.data
               : advanced(stored.data, stored.type, (1 - length) * stored.ld);
  }

  Reader& in_;
  bool row_major_;
  Problem& p_;
  Operands& operands_;
  const char* flaw_ = nullptr;
};

}  // namespace tg
