#include <algorithm>
#include <cmath>

#include "backends/reference/reference.h"
#include "core/activation.h"
#include "core/element.h"

namespace tg::reference {
namespace {

double product_scale(const Gemm& gemm, const Position& at) {
  const auto& [problem, operands] = gemm;
  double scale = operands.alpha.value;
  if (problem.scale_a.present()) scale *= load(problem.scale_a, operands.scale_a, at);
  if (problem.scale_b.present()) scale *= load(problem.scale_b, operands.scale_b, at);
  return scale;
}

bool reads_product(const Gemm& gemm) {
  return gemm.operands.alpha.value != 0 && gemm.problem.k > 0;
}
bool reads_c(const Gemm& gemm) {
  return gemm.operands.beta.value != 0 && gemm.operands.c != nullptr;
}

template <typename Wide>
Run exact_run_in(const Gemm& gemm, const Position& first) {
  const auto& [problem, operands] = gemm;
  Run run{.length = static_cast<int>(
              std::min<int64_t>(kRun, gemm.range(Axis::n, first.batch).end - first.col)),
          .elements = {}};
  std::array<Wide, kRun> sums{};
  const Range terms = gemm.range(Axis::k, first.batch);
  for (int64_t l = terms.begin; reads_product(gemm) && l < terms.end; ++l) {
    const double a = load(problem.a, operands.a, {first.batch, first.row, l});
    for (int j = 0; j < run.length; ++j) {
      const double b = load(problem.b, operands.b, {first.batch, l, first.col + j});
      sums[j] += static_cast<Wide>(a) * b;
      run.elements[j].products += std::abs(a * b);
      run.elements[j].inputs += std::abs(a) + std::abs(b);
    }
  }
  for (int j = 0; j < run.length; ++j) {
    const Position at{first.batch, first.row, first.col + j};
    const double scale = reads_product(gemm) ? product_scale(gemm, at) : 0;
    const double c = reads_c(gemm) ? load(problem.c, operands.c, at) : 0;
    const double bias = problem.bias.present() ? load(problem.bias, operands.bias, at) : 0;
    const Wide sum = scale * sums[j] + static_cast<Wide>(operands.beta.value) * c + bias;
    ExactElement& element = run.elements[j];
    element.value = activate(problem.activation, static_cast<double>(sum));
    element.scale = std::abs(scale);
    element.addends = std::abs(operands.beta.value * c) + std::abs(bias);
  }
  return run;
}

}  // namespace

Run exact_run(const Gemm& gemm, const Position& first) {
  return gemm.problem.compute == Compute::f64 ? exact_run_in<long double>(gemm, first)
                                              : exact_run_in<double>(gemm, first);
}

Taints taints_at(const Gemm& gemm, const Position& at) {
  const auto& [problem, operands] = gemm;
  Taints taints{};
  const Range terms = gemm.range(Axis::k, at.batch);
  for (int64_t l = terms.begin; reads_product(gemm) && l < terms.end; ++l) {
    taints.a |= taint_of(load(problem.a, operands.a, {at.batch, at.row, l}));
    taints.b |= taint_of(load(problem.b, operands.b, {at.batch, l, at.col}));
  }
  if (reads_c(gemm)) taints.c = taint_of(load(problem.c, operands.c, at));
  if (problem.bias.present()) taints.bias = taint_of(load(problem.bias, operands.bias, at));
  taints.scale = taint_of(reads_product(gemm) ? product_scale(gemm, at) : operands.alpha.value) |
                 taint_of(operands.beta.value);
  return taints;
}

}  // namespace tg::reference
