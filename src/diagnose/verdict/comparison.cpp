#include "diagnose/verdict/comparison.h"

#include <algorithm>
#include <bit>

#include "core/formula.h"
#include "diagnose/judge/judge.h"
#include "platform/cuda/cublas_abi.h"

namespace tg::diagnose {
namespace {

// An array as a batch of matrices.
struct Matrices {
  Shape outer;
  int64_t rows, cols;
  Operand layout;
};

// A vector counts as a row if it is the left operand, and otherwise as a column.
Matrices matrices_of(const Array& array, bool left, bool transpose) {
  Shape outer = array.shape;
  if (outer.size() == 1) outer.insert(left ? outer.begin() : outer.end(), 1);
  const int64_t cols = outer.back();
  const int64_t rows = outer[outer.size() - 2];
  outer.resize(outer.size() - 2);
  const bool shared = array.elements() == rows * cols;
  const Operand layout = matrix(array.type, cols, true, shared ? 0 : rows * cols);
  if (transpose && array.shape.size() > 1) return {outer, cols, rows, transposed(layout)};
  return {outer, rows, cols, layout};
}

Compute full_precision(Type a, Type b, Type d) {
  if (is_integer(a) && is_integer(b) && is_integer(d)) return Compute::i32;
  // An array of 64-bit integers is read as i32 or as f64, depending on its values.
  const auto is_wide = [](Type type) { return part_type(type) == Type::f64 || type == Type::i32; };
  return is_wide(a) && is_wide(b) && part_type(d) == Type::f64 ? Compute::f64 : Compute::f32;
}

std::optional<Compute> cheaper_explanation(const Judge& judge, Gemm gemm) {
  const ErrorModel asked(gemm.problem);
  for (const Compute compute :
       {Compute::f32, Compute::tf32, Compute::f32_as_bf16, Compute::fp8_fast, Compute::f16}) {
    gemm.problem.compute = compute;
    if (ErrorModel(gemm.problem).typical_sum_error() > asked.typical_sum_error() &&
        !judge.assess(gemm).bad())
      return compute;
  }
  return std::nullopt;
}

// Returns the default relative tolerance. A result in a narrow type is computed in f32 and rounded
// only a few times, but in f32 and f64 every operation rounds.
double tolerance_of(Type type) {
  constexpr std::array<double, 4> kRoundings = {2, 4, 32, 32};  // For 1, 2, 4 and 8 bytes.
  return info(type).unit_roundoff *
         kRoundings[std::countr_zero(static_cast<unsigned>(size_of(part_type(type))))];
}

bool same_value(const Number& x, const Number& y) {
  const auto same = [](double p, double q) { return p == q || (std::isnan(p) && std::isnan(q)); };
  return same(x.re, y.re) && same(x.im, y.im);
}

// Returns the root mean square of some elements, with NaN and Inf counted as zero. The values are
// scaled first, since the squares of f64 values may overflow.
double rms_of(const Array& array, int64_t first, int64_t count) {
  const auto size = [&](int64_t i) {
    const Number value = load_number(array.type, array.bytes.data(), first + i);
    return is_finite(value) ? value.size() : 0;
  };
  double largest = 0;
  double squares = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max(largest, size(i));
  for (int64_t i = 0; i < count && largest > 0; ++i) squares += std::pow(size(i) / largest, 2);
  return largest * std::sqrt(squares / static_cast<double>(count));
}

}  // namespace

Result<std::vector<JudgedResult>> judge_products(const Array& a, const Array& b,
                                                 std::span<const Array> results,
                                                 const ProductOptions& options) {
  if (a.shape.empty() || b.shape.empty() || a.elements() == 0 || b.elements() == 0)
    return invalid("A is {} and B is {}: each needs an axis and an element", to_text(a.shape),
                   to_text(b.shape));
  const Matrices left = matrices_of(a, true, options.transpose_a);
  const Matrices right = matrices_of(b, false, options.transpose_b);
  if (left.cols != right.rows) {
    return invalid(
        "A is {} and B is {}, so their sums have {} and {} terms; --trans-a or "
        "--trans-b transposes one",
        to_text(a.shape), to_text(b.shape), left.cols, right.rows);
  }
  const bool b_leads = left.layout.batch_stride == 0 &&
                       (right.layout.batch_stride != 0 || right.outer.size() > left.outer.size());
  if (left.layout.batch_stride != 0 && right.layout.batch_stride != 0 && left.outer != right.outer)
    return invalid("A is {} and B is {}: their batches differ", to_text(a.shape), to_text(b.shape));
  Shape shape = b_leads ? right.outer : left.outer;
  if (a.shape.size() > 1) shape.push_back(left.rows);
  if (b.shape.size() > 1) shape.push_back(right.cols);

  // Use the GPU's error model. The results mostly come from GPUs, whose tensor cores round toward
  // zero.
  Gemm gemm{{left.rows, right.cols, left.cols, 1, Memory::device, left.layout, right.layout},
            {.a = a.bytes.data(), .b = b.bytes.data(), .alpha = {options.alpha}}};
  Problem& p = gemm.problem;
  p.narrow_reduction = options.narrow_reduction;
  for (const Array& result : results) {
    if (result.shape != shape)
      return invalid("a result is {}, and A B is {}", to_text(result.shape), to_text(shape));
    if (is_complex(a.type) != is_complex(b.type) || is_complex(a.type) != is_complex(result.type))
      return invalid("the arrays must be all complex or all real");
    p.batch = result.elements() / (p.m * p.n);
  }
  const Result<Judge> judge = Judge::of(gemm);
  TG_TRY(judge);

  std::vector<JudgedResult> all;
  for (const Array& result : results) {
    p.c = p.d = matrix(result.type, p.n, true, p.m * p.n);
    p.compute = options.compute.value_or(full_precision(a.type, b.type, result.type));
    p.scalar_type = cublas::scalar_type_of(p);
    gemm.operands.d = const_cast<char*>(result.bytes.data());
    JudgedResult& judged = all.emplace_back();
    judged.type = result.type;
    judged.tolerance =
        text("{} arithmetic at k = {}, rounded to {}",
             kComputeNames[static_cast<size_t>(p.compute)], p.k, info(p.d.type).name);
    judged.assessment = judge->assess(gemm);
    judged.unjudged = result.elements() - judged.assessment.judged;
    if (judged.assessment.judged == 0)
      return invalid("every element has a NaN or an Inf among its inputs, so none can be judged");
    if (judged.assessment.pattern == Pattern::lost_precision)
      judged.passes_as = cheaper_explanation(*judge, gemm);
  }
  return all;
}

Result<JudgedResult> judge_against(const Array& reference, const Array& result,
                                   std::optional<double> tolerance) {
  const Shape& shape = reference.shape;
  if (result.shape != shape)
    return invalid("a result is {}, and the reference is {}", to_text(result.shape),
                   to_text(shape));
  if (reference.elements() == 0) return invalid("the reference has no elements");
  const Type type =
      tolerance_of(reference.type) > tolerance_of(result.type) ? reference.type : result.type;
  const double relative = tolerance.value_or(tolerance_of(type));
  // What is below the normal range may be flushed to zero.
  const double floor = is_integer(type) ? 0 : info(type).smallest_normal;
  const int64_t cols = shape.empty() ? 1 : shape.back();
  const int64_t rows = shape.size() > 1 ? shape[shape.size() - 2] : 1;
  Assessor assessor(reference.elements() / rows / cols, rows, cols);
  for (int64_t line = 0; line < reference.elements() / cols; ++line) {
    // A value near zero often results from cancellation, and has as large an error as its
    // neighbours.
    const double rms = rms_of(reference, line * cols, cols);
    for (int64_t col = 0; col < cols; ++col) {
      const Number expected =
          load_number(reference.type, reference.bytes.data(), line * cols + col);
      const Number got = load_number(result.type, result.bytes.data(), line * cols + col);
      const double bound = relative * expected.size() + relative * rms + floor;
      const bool right =
          is_finite(expected) ? (got - expected).size() <= bound : same_value(got, expected);
      assessor.add({line / rows, line % rows, col}, got, expected, bound, !right);
    }
  }
  return JudgedResult{
      .type = type,
      .tolerance = text("{:.3g} of an element's size plus its row's rms{}", relative,
                        tolerance ? "" : text(", for {}", info(type).name)),
      .assessment = assessor.finish()};
}

Result<Array> narrowed(const Array& array, Type type) {
  if (array.type == type) return array;
  Array narrow{type, array.shape, std::vector<char>(array.elements() * size_of(type))};
  for (int64_t i = 0; i < array.elements(); ++i) {
    const Number value = load_number(array.type, array.bytes.data(), i);
    store_number(type, narrow.bytes.data(), i, value);
    if (!same_value(value, load_number(type, narrow.bytes.data(), i)))
      return invalid("it holds {}, which is not a value of {}", value.re, info(type).name);
  }
  return narrow;
}

}  // namespace tg::diagnose
