// The non-finite values among those that feed one element of D.
#pragma once

#include "core/evidence.h"
#include "core/formula.h"

namespace tg {

// Of A and B, it reads every `step`-th term from the `first` on.
TG_DEVICE inline Taints taints_at(const Gemm& gemm, const Position& at, int first = 0,
                                  int step = 1) {
  const auto& [p, operands] = gemm;
  Taints taints{};
  const Range terms = terms_of(gemm, at.batch);
  for (int64_t l = terms.begin + first; l < terms.end; l += step) {
    taints.a |= taint_of(number_at(p.a, operands.a, {at.batch, at.row, l}));
    taints.b |= taint_of(number_at(p.b, operands.b, {at.batch, l, at.col}));
  }
  if (reads_c(gemm)) taints.c = taint_of(number_at(p.c, operands.c, at));
  if (p.bias.present()) taints.bias = taint_of(number_at(p.bias, operands.bias, at));
  taints.scale = taint_of(alpha_of(gemm)) | taint_of(beta_of(gemm)) |
                 taint_of(Number{complete(gemm, at, Product<double>()).scale});
  return taints;
}

}  // namespace tg
