#include "diagnose/verdict/non_finite.h"

#include <algorithm>
#include <set>

#include "backends/cpu/cpu.h"
#include "check/host/scan.h"
#include "core/formula.h"
#include "diagnose/judge/judge.h"
#include "record/capture.h"
#include "record/frameworks.h"
#include "record/json.h"

namespace tg::diagnose {
namespace {

struct ValueRange {
  int64_t non_finite() const { return nans + infs; }

  double smallest = INFINITY;  // The smallest finite magnitude other than 0.
  double largest = 0;
  int64_t nans = 0;
  int64_t infs = 0;
  Position first;                        // The position of the first NaN or Inf.
  std::set<int64_t> bad_rows, bad_cols;  // They are numbered through the whole batch.
};

ValueRange value_range_of(const TestProblem& test_problem, int tensor) {
  const Problem& p = test_problem.spec.problem;
  const auto [rows, cols] = matrix_size_of(p, tensor);
  ValueRange range;
  for (int64_t i = 0; i < p.batch * rows * cols && !test_problem.tensors[tensor].empty(); ++i) {
    const Position at{i / cols / rows, i / cols % rows, i % cols};
    const Number number = number_at(p.*kOperandOf[tensor], test_problem.tensors[tensor].data(), at);
    const double size = std::abs(number.part(worst_part(number)));
    if (is_finite(size)) {
      range.largest = std::max(range.largest, size);
      if (size > 0) range.smallest = std::min(range.smallest, size);
      continue;
    }
    if (range.non_finite() == 0) range.first = at;
    range.bad_rows.insert(at.batch * rows + at.row);
    range.bad_cols.insert(at.batch * cols + at.col);
    if (std::isnan(size)) {
      ++range.nans;
    } else {
      ++range.infs;
    }
  }
  return range;
}

// Whole rows or columns point to a sum or a normalisation along them.
std::string whole_lines_text(const ValueRange& range, int64_t rows, int64_t cols) {
  for (const auto& [lines, length, noun] :
       {std::tuple{std::ssize(range.bad_cols), rows, "whole column"},
        {std::ssize(range.bad_rows), cols, "whole row"}}) {
    if (length > 1 && lines * length == range.non_finite())
      return text("; they fill {}", counted(lines, noun));
  }
  return "";
}

std::string value_range_text(const LoadedCapture& captured, int tensor, const ValueRange& range) {
  const TypeInfo& type = info((captured.kept.spec.problem.*kOperandOf[tensor]).type);
  const auto [kept_rows, kept_cols] = matrix_size_of(captured.kept.spec.problem, tensor);
  std::string line =
      text("{} is {}, a type that ends at {:.5g}: ", kTensorNames[tensor], type.name, type.largest);
  if (range.non_finite() == captured.kept.spec.problem.batch * kept_rows * kept_cols)
    return line + text("all of it is NaN or Inf, with {} NaN and {} Inf", range.nans, range.infs);
  line += range.largest > 0
              ? text("its magnitudes run from {:.3g} to {:.5g}", range.smallest, range.largest)
              : "it has no finite value but 0";
  if (range.non_finite() == 0) return line;
  const Position& first = captured.first;
  const auto [rows, cols] = matrix_size_of(captured.called, tensor);
  return line +
         text(", with {} NaN and {} Inf, the first at [{}{}, {}]", range.nans, range.infs,
              captured.called.batch > 1 ? text("{}, ", first.batch + range.first.batch) : "",
              range.first.row + (tensor == Excerpt::kB || rows == 1 ? 0 : first.row),
              range.first.col + (tensor == Excerpt::kA || cols == 1 ? 0 : first.col)) +
         whole_lines_text(range, kept_rows, kept_cols);
}

// How large the elements of D get in exact arithmetic. Only those with finite inputs count.
struct ResultMagnitudes {
  double value = 0;  // The largest magnitude of an element.
  // The largest sum of the magnitudes of an element's terms, which bounds its partial sums.
  double sum = 0;
  int64_t elements = 0;
  int64_t non_finite = 0;  // The number of those elements that are NaN or Inf in the actual D.
};

ResultMagnitudes magnitudes_of(const Judge& judge, const Gemm& gemm) {
  const Problem& p = gemm.problem;
  ResultMagnitudes magnitudes;
  for (int64_t i = 0; i < p.batch * p.m * p.n; ++i) {
    const Position at{i / p.n / p.m, i / p.n % p.m, i % p.n};
    const ExactElement exact = judge.f64_element(gemm, at);
    if (!p.d.stores(at.row, at.col) || !exact.inputs_finite()) continue;
    const double sum = exact.scale * exact.products + exact.addends;
    magnitudes.value =
        std::max(magnitudes.value, is_finite(exact.value) ? exact.value.size() : INFINITY);
    magnitudes.sum = std::max(magnitudes.sum, sum);
    ++magnitudes.elements;
    magnitudes.non_finite += is_finite(number_at(p.d, gemm.operands.d, at)) ? 0 : 1;
  }
  return magnitudes;
}

// Runs a changed product on our CPU kernels. If the result is finite and right, adds `advice` as a
// workaround and returns true.
bool try_change(const ProductSpec& spec, const Values& values, std::string advice,
                Conclusion& conclusion) {
  const TestProblem test_problem = TestProblem::make(spec, values);
  const Gemm gemm = test_problem.gemm();
  Problem on_host = gemm.problem;
  on_host.memory = Memory::host;
  const Prepared plan = cpu::prepare(on_host, {});
  const Result<Judge> judge = Judge::of(gemm);
  if (!plan.ok() || !judge.ok() || !(*plan)->run(gemm.operands, {}).ok()) return false;
  const ResultMagnitudes magnitudes = magnitudes_of(*judge, gemm);
  if (magnitudes.elements == 0 || magnitudes.non_finite > 0 || judge->assess(gemm).wrong > 0)
    return false;
  conclusion.workarounds.push_back({.advice = std::move(advice),
                                    .trial = text("on the CPU, {} came out finite and right",
                                                  counted(magnitudes.elements, "element"))});
  return true;
}

void explain_overflow(const LoadedCapture& captured, const ResultMagnitudes& magnitudes,
                      Conclusion& conclusion) {
  const ProductSpec& spec = captured.kept.spec;
  const Problem& p = spec.problem;
  const TypeInfo& type = info(p.d.type);
  conclusion.cause = Cause::overflow;
  conclusion.summary =
      magnitudes.value > type.largest
          ? text("the inputs are finite, but the product reaches {:.5g}, and {} ends at {:.5g}",
                 magnitudes.value, type.name, type.largest)
          : text(
                "the inputs are finite and the product fits {}, but a sum on the way to it can "
                "reach {:.5g}",
                type.name, magnitudes.sum);
  const Values values = [&](int tensor, Position at) {
    const auto [batch, row, col] = captured.first;
    return captured.value(tensor, {at.batch + batch, at.row + (tensor == Excerpt::kB ? 0 : row),
                                   at.col + (tensor == Excerpt::kA ? 0 : col)});
  };
  for (const Type wider : {Type::bf16, Type::f32, Type::f64, Type::c128}) {
    if (is_complex(wider) != is_complex(p.d.type) || info(wider).largest < 2 * type.largest)
      continue;
    ProductSpec widened = spec;
    widened.problem = retyped(p, wider);
    if (try_change(widened, values, text("compute it in {}", info(wider).name), conclusion)) break;
  }
  // Scale by a power of two, which adds no rounding error, and leave half of the range spare.
  const double limit = p.compute == Compute::f16 ? info(Type::f16).largest : type.largest;
  const double shift = std::ceil(std::log2(magnitudes.sum / std::min(limit, type.largest))) + 1;
  if (!is_finite(shift) || shift < 1) return;
  const Number factor{std::exp2(-shift)};
  // In a rank-k update A is both operands, so it takes the square root of the factor.
  const Number of_a = p.d.fill == Fill::full ? factor : Number{std::exp2(-std::ceil(shift / 2))};
  const Values scaled = [&](int tensor, const Position& at) {
    if (tensor == Excerpt::kA) return of_a * values(tensor, at);
    const bool added = tensor == Excerpt::kC || tensor == Excerpt::kBias;
    return added ? factor * values(tensor, at) : values(tensor, at);
  };
  try_change(
      spec, scaled,
      text("scale A by 2^{}{}{}", std::log2(of_a.re),
           spec.beta.zero() && !p.bias.present() ? "" : text(" and what is added by 2^-{}", shift),
           may_be_loss_scaled(p) ? ", as a lower loss scale would" : ""),
      conclusion);
}

void blame_inputs(const Finding& finding, const std::string& bad_inputs, Conclusion& conclusion) {
  conclusion.cause = Cause::bad_input;
  conclusion.summary = text(
      "{} held a NaN or an Inf before the call: the fix is in an earlier operation", bad_inputs);
  conclusion.unproven.push_back(text(
      "which operation that was. Look at what wrote {} {}before call {}: a division, a logarithm, "
      "a root, an exponential, a cast, or memory that was never set",
      bad_inputs,
      finding.last_clean_call > 0
          ? text("around call {}, the last clean one, and ", finding.last_clean_call)
          : "",
      finding.call));
  const Framework& framework = framework_named(finding.framework);
  if (!framework.operands.empty() && finding.shape.kind == OperationKind::product)
    conclusion.notes.emplace_back(framework.operands);
  if (framework.name == "pytorch" || (framework.name == "numpy" && finding.device.empty()))
    conclusion.notes.emplace_back("to find that operation, run the program again with --ops");
}

void explain_routine(const LoadedCapture& captured, Conclusion& conclusion) {
  const Finding& finding = captured.finding;
  const CapturedRoutine& routine = *captured.routine;
  for (const CallArray& input :
       captured.whole() ? routine.call.inputs() : std::vector<CallArray>()) {
    if (is_integer(input.view.layout.type)) continue;
    const auto [counts, largest] = count_non_finite(routine.input(input.argument));
    conclusion.evidence.push_back(text(
        "{} has {} NaN and {} Inf, and its largest finite magnitude is {:.3g}", input.view.name,
        counts.count[kNan], counts.count[kPlusInf] + counts.count[kMinusInf], largest));
  }
  if (finding.fault.origin != Origin::overflow)
    return blame_inputs(finding, std::string(name(finding.fault.origin)), conclusion);
  conclusion.cause = Cause::overflow;
  conclusion.summary = text(
      "the inputs were finite, and {} left the range of {}: scale the inputs, and "
      "if the routine solves or inverts, check that A is not singular",
      printable(finding.output()), info(routine.call.type).name);
}

}  // namespace

Conclusion explain_operator(const Finding& finding, const std::string& capture_path) {
  const OperatorAccount account = finding.of_operator.value_or(OperatorAccount());
  Conclusion conclusion{.cause = account.cause == "overflow" ? Cause::overflow : Cause::bad_input,
                        .summary = finding.names.reason,
                        .evidence = account.details};
  if (!is_non_finite(finding.fault.kind)) {
    conclusion.cause = Cause::not_reproduced;
    conclusion.unproven.emplace_back("its cause, because truegemm cannot replay an operator");
  }
  if (!account.cure.empty()) conclusion.notes.push_back(account.cure);
  conclusion.notes.push_back(
      text("in Python, truegemm.load_capture({}) returns its tensors", json_string(capture_path)));
  return conclusion;
}

void explain_non_finite(const LoadedCapture& captured, Conclusion& conclusion) {
  if (captured.routine) return explain_routine(captured, conclusion);
  const TestProblem& kept = captured.kept;
  const Gemm gemm = kept.gemm();
  const Origin origin = captured.finding.fault.origin;
  std::string bad_inputs;
  bool bad_output = false;
  for (int tensor = 0; tensor < Excerpt::kTensors; ++tensor) {
    if (kept.tensors[tensor].empty()) continue;
    const ValueRange range = value_range_of(kept, tensor);
    conclusion.evidence.push_back(value_range_text(captured, tensor, range));
    if (range.non_finite() == 0) continue;
    if (tensor == Excerpt::kD) {
      bad_output = true;
    } else {
      bad_inputs += text("{}{}", bad_inputs.empty() ? "" : " and ", kTensorNames[tensor]);
    }
  }
  if (!is_finite(kept.spec.alpha) || !is_finite(kept.spec.beta) ||
      !is_finite(kept.spec.output_scale))
    bad_inputs += bad_inputs.empty() ? "a scalar" : " and a scalar";
  if (bad_inputs.empty() && lost_c(gemm) && origin == Origin::c) bad_inputs = "C";
  if (!bad_output) {
    conclusion.summary = "the captured D is finite and right";
    return;
  }

  // C may be a mask that holds -Inf on purpose. So if the finding says overflow, believe it even
  // though an input is not finite.
  if (bad_inputs.empty() || origin == Origin::overflow) {
    const Result<Judge> judge = Judge::of(gemm);
    if (judge.ok()) return explain_overflow(captured, magnitudes_of(*judge, gemm), conclusion);
  }
  blame_inputs(captured.finding, bad_inputs, conclusion);
}

}  // namespace tg::diagnose
