#include "core/problem.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/text.h"

namespace tg {
namespace {

int alignment_of(const void* address) {
  constexpr int kLargestLog = 8;  // No backend asks for more than 256 bytes.
  return 1 << std::min(std::countr_zero(reinterpret_cast<uintptr_t>(address)), kLargestLog);
}

}  // namespace

double Problem::flops() const {
  return 2.0 * static_cast<double>(m) * static_cast<double>(n) * static_cast<double>(k) *
         static_cast<double>(grouped == Axis::none ? batch : 1);
}

Operand matrix(Type type, int64_t ld, bool row_major, int64_t batch_stride) {
  return {type, row_major ? ld : 1, row_major ? 1 : ld, batch_stride};
}

Operand per_row(Type type, int64_t batch_stride) { return {type, 1, 0, batch_stride}; }
Operand per_column(Type type, int64_t batch_stride) { return {type, 0, 1, batch_stride}; }
Operand per_tensor(Type type) { return {type, 0, 0, 0}; }

Operand transposed(Operand operand) {
  std::swap(operand.row_stride, operand.col_stride);
  return operand;
}

Problem transposed(const Problem& problem) {
  Problem p = problem;
  std::swap(p.m, p.n);
  std::swap(p.a, p.b);
  std::swap(p.scale_a, p.scale_b);
  if (p.shares_d()) p.grouped = p.grouped == Axis::m ? Axis::n : Axis::m;
  for (Operand* operand : {&p.a, &p.b, &p.c, &p.d, &p.bias, &p.scale_a, &p.scale_b}) {
    *operand = transposed(*operand);
  }
  return p;
}

Operands transposed(Operands operands) {
  std::swap(operands.a, operands.b);
  std::swap(operands.scale_a, operands.scale_b);
  return operands;
}

Gemm transposed(const Gemm& gemm) { return {transposed(gemm.problem), transposed(gemm.operands)}; }

int64_t extent(const Operand& operand, int64_t rows, int64_t cols, int64_t batch) {
  if (!operand.present() || rows == 0 || cols == 0 || batch == 0) return 0;
  return operand.index(batch - 1, rows - 1, cols - 1) + 1;
}

void measure_alignment(Gemm& gemm) {
  const auto measure = [](Operand& operand, const void* data) {
    if (!operand.indirect) operand.alignment = alignment_of(data);
  };
  measure(gemm.problem.a, gemm.operands.a);
  measure(gemm.problem.b, gemm.operands.b);
  measure(gemm.problem.c, gemm.operands.c);
  measure(gemm.problem.d, gemm.operands.d);
}

bool lines_aligned(const Operand& operand, int64_t batch) {
  const int64_t per_16_bytes = 16 / size_of(operand.type);
  return operand.alignment >= 16 && operand.leading_dimension() % per_16_bytes == 0 &&
         (batch <= 1 || operand.batch_stride % per_16_bytes == 0);
}

std::string shape_text(int64_t m, int64_t n, int64_t k, int64_t batch) {
  return text("{}x{}x{}{}", m, n, k, batch == 1 ? "" : text(" (batch of {})", batch));
}

}  // namespace tg
