#include "core/problem.h"

#include <algorithm>
#include <bit>

#include "core/text.h"

namespace tg {
namespace {

int alignment_of(const void* address) {
  constexpr int kLargestLog = 8;  // No backend asks for more than 256 bytes.
  return 1 << std::min(std::countr_zero(reinterpret_cast<uintptr_t>(address)), kLargestLog);
}

}  // namespace

double Problem::flops() const {
  return (is_complex(a.type) ? 8.0 : 2.0) * static_cast<double>(m) * static_cast<double>(n) *
         static_cast<double>(k) * static_cast<double>(grouped == Axis::none ? batch : 1);
}

double Problem::bytes_of(const Operand& operand, Axis rows, Axis cols) const {
  const bool shared = grouped == rows || grouped == cols;
  return static_cast<double>(size(rows)) * static_cast<double>(size(cols)) *
         static_cast<double>((shared ? 1 : batch) * size_of(operand.type));
}

double Problem::bytes() const {
  return bytes_of(a, Axis::m, Axis::k) + bytes_of(b, Axis::k, Axis::n) +
         bytes_of(d, Axis::m, Axis::n);
}

Operand per_row(Type type, int64_t batch_stride) { return {type, 1, 0, batch_stride}; }
Operand per_column(Type type, int64_t batch_stride) { return {type, 0, 1, batch_stride}; }
Operand per_tensor(Type type) { return {type, 0, 0, 0}; }

Problem transposed(Problem problem) {
  transpose(problem);
  return problem;
}

Gemm transposed(const Gemm& gemm) { return {transposed(gemm.problem), transposed(gemm.operands)}; }

Problem with_column_major_d(const Problem& problem) {
  return problem.d.column_major() ? problem : transposed(problem);
}

Gemm with_column_major_d(const Gemm& gemm) {
  return gemm.problem.d.column_major() ? gemm : transposed(gemm);
}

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

bool misaligned(const Problem& p) {
  return !(lines_aligned(p.a, p.batch) && lines_aligned(p.b, p.batch) &&
           lines_aligned(p.d, p.batch));
}

std::string shape_text(int64_t m, int64_t n, int64_t k, int64_t batch) {
  return text("{}x{}x{}{}", m, n, k, batch == 1 ? "" : text(" (batch of {})", batch));
}

}  // namespace tg
