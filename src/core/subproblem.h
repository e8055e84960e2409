// Describes a block of a product as a product of its own.
#pragma once

#include <algorithm>

#include "core/element.h"

namespace tg {

// A count along each axis of a product.
struct Extent {
  int64_t batch = 0;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
};

// Returns the block that starts at `first` and is no larger than `most`. The product must be
// strided, and have no block scales. Its data is not read, and so may be on a GPU.
inline Gemm subproblem(const Gemm& gemm, const Extent& first, const Extent& most) {
  Gemm part = gemm;
  auto& [p, operands] = part;
  const auto shift = [&](auto*& data, const Operand& operand, int64_t row, int64_t col) {
    if (data != nullptr) data = advanced(data, operand.type, operand.index(first.batch, row, col));
  };
  shift(operands.a, p.a, first.m, first.k);
  shift(operands.b, p.b, first.k, first.n);
  shift(operands.c, p.c, first.m, first.n);
  shift(operands.d, p.d, first.m, first.n);
  shift(operands.bias, p.bias, first.m, first.n);
  shift(operands.scale_a, p.scale_a, first.m, first.n);
  shift(operands.scale_b, p.scale_b, first.m, first.n);
  p.batch = std::min(most.batch, p.batch - first.batch);
  p.m = std::min(most.m, p.m - first.m);
  p.n = std::min(most.n, p.n - first.n);
  p.k = std::min(most.k, p.k - first.k);
  // A later member of the batch may be less aligned than the first.
  measure_alignment(part);
  return part;
}

}  // namespace tg
