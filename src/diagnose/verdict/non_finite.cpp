#include "diagnose/verdict/non_finite.h"

#include <algorithm>

#include "backends/cpu/cpu.h"
#include "core/formula.h"
#include "diagnose/judge/judge.h"
#include "record/capture.h"

namespace tg::diagnose {
namespace {

struct Spread {
  int64_t non_finite() const { return nans + infs; }

  double smallest = INFINITY;  // Of the finite magnitudes other than 0.
  double largest = 0;
  int64_t nans = 0;
  int64_t infs = 0;
  Position first;  // Of those.
};

Spread spread_of(const Specimen& specimen, int tensor) {
  const Problem& p = specimen.recipe.problem;
  const auto [rows, cols] = sides_of(p, tensor);
  Spread spread;
  for (int64_t i = 0; i < p.batch * rows * cols && !specimen.tensors[tensor].empty(); ++i) {
    const Position at{i / cols / rows, i / cols % rows, i % cols};
    const Number number = number_at(p.*kOperandOf[tensor], specimen.tensors[tensor].data(), at);
    const double size = std::abs(number.part(worst_part(number)));
    if (is_finite(size)) {
      spread.largest = std::max(spread.largest, size);
      if (size > 0) spread.smallest = std::min(spread.smallest, size);
      continue;
    }
    if (spread.non_finite() == 0) spread.first = at;
    ++(std::isnan(size) ? spread.nans : spread.infs);
  }
  return spread;
}

std::string spread_text(const Captured& captured, int tensor, const Spread& spread) {
  const TypeInfo& type = info((captured.kept.recipe.problem.*kOperandOf[tensor]).type);
  std::string line = text("{} is {}, which holds {:.3g} to {:.5g}: ", kTensorNames[tensor],
                          type.name, type.smallest_normal, type.largest);
  line += spread.largest > 0
              ? text("its magnitudes run from {:.3g} to {:.5g}", spread.smallest, spread.largest)
              : "it has no finite value but 0";
  if (spread.non_finite() == 0) return line;
  const Position& first = captured.first;
  const auto [rows, cols] = sides_of(captured.called, tensor);
  return line +
         text(", with {} NaN and {} Inf, the first at [{}{}, {}]", spread.nans, spread.infs,
              captured.called.batch > 1 ? text("{}, ", first.batch + spread.first.batch) : "",
              spread.first.row + (tensor == Excerpt::kB || rows == 1 ? 0 : first.row),
              spread.first.col + (tensor == Excerpt::kA || cols == 1 ? 0 : first.col));
}

// What the elements with finite inputs should be.
struct Reach {
  double value = 0;
  double sum = 0;  // Of magnitudes, which no partial sum passes.
  int64_t elements = 0;
  int64_t non_finite = 0;  // In D.
};

Reach reach_of(const Judge& judge, const Gemm& gemm) {
  const Problem& p = gemm.problem;
  Reach reach;
  for (int64_t i = 0; i < p.batch * p.m * p.n; ++i) {
    const Position at{i / p.n / p.m, i / p.n % p.m, i % p.n};
    const ExactElement exact = judge.screened(gemm, at);
    if (!p.d.stores(at.row, at.col) || !exact.inputs_finite()) continue;
    const double sum = exact.scale * exact.products + exact.addends;
    reach.value = std::max(reach.value, is_finite(exact.value) ? exact.value.size() : INFINITY);
    reach.sum = std::max(reach.sum, sum);
    ++reach.elements;
    reach.non_finite += is_finite(number_at(p.d, gemm.operands.d, at)) ? 0 : 1;
  }
  return reach;
}

// Offers the change if our CPU kernels then give a right result that overflows nowhere.
bool try_change(const Recipe& recipe, const Values& values, std::string advice,
                Conclusion& conclusion) {
  const Specimen specimen = Specimen::make(recipe, values);
  const Gemm gemm = specimen.gemm();
  Problem on_host = gemm.problem;
  on_host.memory = Memory::host;
  const Prepared plan = cpu::prepare(on_host, {});
  const Result<Judge> judge = Judge::of(gemm);
  if (!plan.ok() || !judge.ok() || !(*plan)->run(gemm.operands, {}).ok()) return false;
  const Reach reach = reach_of(*judge, gemm);
  if (reach.elements == 0 || reach.non_finite > 0 || judge->assess(gemm).wrong > 0) return false;
  conclusion.workarounds.push_back({.advice = std::move(advice),
                                    .trial = text("on the CPU, {} came out finite and right",
                                                  counted(reach.elements, "element"))});
  return true;
}

void explain_overflow(const Captured& captured, const Reach& reach, Conclusion& conclusion) {
  const Recipe& recipe = captured.kept.recipe;
  const Problem& p = recipe.problem;
  const TypeInfo& type = info(p.d.type);
  conclusion.cause = Cause::overflow;
  conclusion.summary =
      reach.value > type.largest
          ? text("the inputs are finite, but the product reaches {:.5g}, and {} ends at {:.5g}",
                 reach.value, type.name, type.largest)
          : text(
                "the inputs are finite and the product fits {}, but a sum on the way to it can "
                "reach {:.5g}",
                type.name, reach.sum);
  const Values values = [&](int tensor, Position at) {
    const auto [batch, row, col] = captured.first;
    return captured.value(tensor, {at.batch + batch, at.row + (tensor == Excerpt::kB ? 0 : row),
                                   at.col + (tensor == Excerpt::kA ? 0 : col)});
  };
  for (const Type wider : {Type::bf16, Type::f32, Type::f64, Type::c128}) {
    if (is_complex(wider) != is_complex(p.d.type) || info(wider).largest < 2 * type.largest)
      continue;
    Recipe widened = recipe;
    widened.problem = retyped(p, wider);
    if (try_change(widened, values, text("compute it in {}", info(wider).name), conclusion)) break;
  }
  // A power of two rounds nothing. Half of the range is left to spare.
  const double limit = p.compute == Compute::f16 ? info(Type::f16).largest : type.largest;
  const double shift = std::ceil(std::log2(reach.sum / std::min(limit, type.largest))) + 1;
  if (!is_finite(shift) || shift < 1) return;
  const Number factor{std::exp2(-shift)};
  // A rank update's B is its A.
  const Number of_a = p.d.fill == Fill::full ? factor : Number{std::exp2(-std::ceil(shift / 2))};
  const Values scaled = [&](int tensor, const Position& at) {
    if (tensor == Excerpt::kA) return of_a * values(tensor, at);
    const bool added = tensor == Excerpt::kC || tensor == Excerpt::kBias;
    return added ? factor * values(tensor, at) : values(tensor, at);
  };
  try_change(
      recipe, scaled,
      text("scale A by 2^{}{}, as a lower loss scale would", std::log2(of_a.re),
           recipe.beta.zero() && !p.bias.present() ? ""
                                                   : text(" and what is added by 2^-{}", shift)),
      conclusion);
}

}  // namespace

void explain_non_finite(const Captured& captured, Conclusion& conclusion) {
  const Specimen& kept = captured.kept;
  const Gemm gemm = kept.gemm();
  const Origin origin = captured.finding.fault.origin;
  std::string bad_inputs;
  bool bad_output = false;
  for (int tensor = 0; tensor < Excerpt::kTensors; ++tensor) {
    if (kept.tensors[tensor].empty()) continue;
    const Spread spread = spread_of(kept, tensor);
    conclusion.evidence.push_back(spread_text(captured, tensor, spread));
    if (spread.non_finite() == 0) continue;
    if (tensor == Excerpt::kD) {
      bad_output = true;
    } else {
      bad_inputs += text("{}{}", bad_inputs.empty() ? "" : " and ", kTensorNames[tensor]);
    }
  }
  if (!is_finite(kept.recipe.alpha) || !is_finite(kept.recipe.beta) ||
      !is_finite(kept.recipe.output_scale))
    bad_inputs += bad_inputs.empty() ? "a scalar" : " and a scalar";
  if (bad_inputs.empty() && lost_c(gemm) && origin == Origin::c) bad_inputs = "C";
  if (!bad_output) {
    conclusion.summary = "the captured D is finite and right";
    return;
  }

  // Where C is a mask of -Inf, the finding knows better than the tensors.
  if (bad_inputs.empty() || origin == Origin::overflow) {
    const Result<Judge> judge = Judge::of(gemm);
    if (judge.ok()) return explain_overflow(captured, reach_of(*judge, gemm), conclusion);
  }
  conclusion.cause = Cause::bad_input;
  conclusion.summary = text(
      "{} held a NaN or an Inf before the call: the fix is in an earlier operation", bad_inputs);
  const Finding& finding = captured.finding;
  conclusion.unproven.push_back(text(
      "which operation that was. Look at what wrote {} {}before call {}: a division, a logarithm, "
      "a root, an exponential, a cast, or memory that was never set",
      bad_inputs,
      finding.last_clean_call > 0
          ? text("around call {}, the last clean one, and ", finding.last_clean_call)
          : "",
      finding.call));
}

}  // namespace tg::diagnose
