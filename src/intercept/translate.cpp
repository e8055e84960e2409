#include "intercept/translate.h"

#include <algorithm>

namespace tg {

Result<Operand> checked_matrix(Type type, int64_t rows, int64_t cols, int64_t ld, bool row_major,
                               int64_t batch_stride) {
  if (type == Type::none)
    return unsupported("its types are not real floating-point ones of 8 bits or more");
  if (ld < std::max<int64_t>(row_major ? cols : rows, 1))
    return invalid("a leading dimension is too small");
  if (batch_stride < 0) return unsupported("a batch stride is negative");
  return matrix(type, ld, row_major, batch_stride);
}

Status check_call(const Gemm& gemm) {
  const auto& [p, operands] = gemm;
  if (std::min({p.m, p.n, p.k, p.batch}) < 0) return invalid("a size is negative");
  if (p.empty()) return {};
  const bool has_product = p.k > 0 && operands.alpha.may_be_nonzero();
  if (operands.d == nullptr || (has_product && (operands.a == nullptr || operands.b == nullptr)) ||
      (operands.beta.may_be_nonzero() && operands.c == nullptr) ||
      (p.bias.present() && operands.bias == nullptr)) {
    return invalid("an operand is null");
  }
  return {};
}

}  // namespace tg
