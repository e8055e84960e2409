#include "check/gpu/f64_kernels.h"

#include <algorithm>

namespace tg {
namespace {

F64Product of_a(const Gemm& gemm) {
  return {gemm.problem.a, gemm.operands.a, Axis::m, F64Layout::kOfA};
}

F64Product of_b(const Gemm& gemm) {
  return {gemm.problem.b, gemm.operands.b, Axis::k, F64Layout::kProduct};
}

F64Product of_c(const Gemm& gemm) {
  return {gemm.problem.c, gemm.operands.c, Axis::m, F64Layout::kAddends};
}

F64Product of_d(const Gemm& gemm) {
  return {gemm.problem.d, gemm.operands.d, Axis::m, F64Layout::kStored};
}

bool adds_c(const Operands& operands) {
  return operands.beta.may_be_nonzero() && operands.c != nullptr;
}

}  // namespace

bool F64Kernels::suit(const Gemm& given) {
  const Gemm gemm = with_column_major_d(given);
  const auto& [p, operands] = gemm;
  return operands.alpha.device == nullptr && operands.beta.device == nullptr &&
         operands.alpha.may_be_nonzero() && !p.bias.present() && !p.scale_a.present() &&
         !p.scale_b.present() && !p.extras.any() && of_a(gemm).suits_gemv(p) &&
         of_b(gemm).suits_gemv(p) && of_d(gemm).suits_gemv(p) &&
         (!adds_c(operands) || of_c(gemm).suits_gemv(p));
}

F64Kernels::F64Kernels(const ChecksumSite& site, const Gemm& gemm, const ScanTask& task)
    : site_(site),
      gemm_(with_column_major_d(gemm)),
      swapped_(!gemm.problem.d.column_major()),
      task_(task) {}

Status F64Kernels::multiply(const F64Product& product, int weights, int matrix,
                            const Number& factor) const {
  const uint32_t warps = kF64GemvBlocksPerSm * kScanWarps * site_.gpu.properties().sm_count;
  F64GemvParams params{.job = product.job(gemm_.problem, task_.f64_sums, weights, factor),
                       .largest = matrix < kMatrices ? site_.state->largest + matrix : nullptr};
  params.job.divide(static_cast<uint32_t>(gemm_.problem.batch), warps);
  return site_.launch("truegemm_f64_gemv", int64_t{32} * std::min(params.job.items, warps), params);
}

Status F64Kernels::sum_inputs(bool adds_terms) const {
  const auto& [p, operands] = gemm_;
  const F64StartParams start{
      .vectors = task_.f64_sums,
      .rows = static_cast<uint32_t>(p.m),
      .weights = static_cast<uint32_t>(F64Layout::offset(p, F64Layout::kOfA)),
      .sums = static_cast<uint32_t>(
          F64Layout::offset(p, adds_terms ? F64Layout::kProduct : F64Layout::kSaved)),
      .seed = task_.seed.first};
  TG_TRY(site_.launch("truegemm_f64_start", start.sums, start));
  TG_TRY(multiply(of_a(gemm_), F64Layout::kWeights, swapped_ ? kMatrixB : kMatrixA));
  TG_TRY(multiply(of_b(gemm_), F64Layout::kOfA, swapped_ ? kMatrixA : kMatrixB));
  if (!adds_c(operands)) return {};
  return multiply(of_c(gemm_), F64Layout::kWeights, kMatrices,
                  {operands.beta.value, operands.beta.imaginary});
}

Status F64Kernels::compare_output() const {
  return compare(F64Comparison::of(gemm_.problem, task_), SmallRowSearch(gemm_, task_.tolerance));
}

// Small rows are not looked for, because there is no memory to check them.
Status F64Kernels::compare_slice(int64_t first_line, int64_t all_terms) const {
  F64Comparison comparison = F64Comparison::of(gemm_.problem, task_);
  comparison.k = static_cast<double>(all_terms);
  comparison.first_line = first_line;
  return compare(comparison, {});
}

Status F64Kernels::compare(const F64Comparison& comparison, const SmallRowSearch& search) const {
  const auto& [p, operands] = gemm_;
  TG_TRY(multiply(of_d(gemm_), F64Layout::kWeights, kMatrixD));
  const F64CompareParams params{.comparison = comparison,
                                .alpha = {operands.alpha.value, operands.alpha.imaginary},
                                .lines = static_cast<uint32_t>(p.n * p.batch),
                                .seed = task_.seed.first,
                                .search = search,
                                .state = site_.state,
                                .shared = site_.shared};
  return site_.launch("truegemm_f64_compare", params.lines + params.search.rows(), params);
}

}  // namespace tg
