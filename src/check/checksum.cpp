#include "check/checksum.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "core/element.h"
#include "core/error_model.h"
#include "core/random.h"

namespace tg {
namespace {

// Rows that stand for a column's magnitude. A poor estimate costs sensitivity, never a false alarm.
constexpr int64_t kSampledRows = 32;

// Standard deviations, roughly, of a correct residual. Ordinary data stays well inside it, while
// constant matrices pass it and are cleared by confirmation.
constexpr double kThreshold = 4;

bool all_finite(const double* values, int64_t count) {
  return cpu_kernels().all_finite(values, true, count);
}

// sizes[j] += weight * the mean of |matrix(i,j)| over the first `rows` rows. Clobbers `unused`.
void add_column_sizes(const HostMatrix& matrix, int64_t rows, double weight, double* unused,
                      double* sizes) {
  std::array<double, kSampledRows> weights{};
  weights.fill(weight / static_cast<double>(std::max<int64_t>(rows, 1)));
  for (int64_t first = 0; first < rows; first += kSampledRows) {
    const HostMatrix strip{
        advanced(matrix.data, matrix.is_f64 ? Type::f64 : Type::f32, first * matrix.row_stride),
        matrix.is_f64,
        matrix.cols,
        std::min(kSampledRows, rows - first),
        matrix.col_stride,
        matrix.row_stride};
    cpu_kernels().weigh(strip, {weights.data(), weights.data(), false, unused, sizes});
  }
}

// The mean magnitude along a diagonal walk; 1 if that tells nothing.
double typical_size(const HostMatrix& matrix) {
  const int64_t count = std::min(kSampledRows, std::max(matrix.rows, matrix.cols));
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) {
    sum += std::abs(load(matrix.is_f64 ? Type::f64 : Type::f32, matrix.data,
                         std::min(i, matrix.rows - 1) * matrix.row_stride +
                             std::min(i, matrix.cols - 1) * matrix.col_stride));
  }
  return std::isnormal(sum) ? sum / static_cast<double>(count) : 1;
}

}  // namespace

bool Checksum::applies(const Problem& p) {
  const auto wide = [](const Operand& operand) { return size_of(operand.type) >= 4; };
  return p.strided() && wide(p.a) && wide(p.b) && wide(p.c) && wide(p.d) &&
         (!p.bias.present() || wide(p.bias)) && !p.scale_a.present() && !p.scale_b.present() &&
         p.activation == Activation::none;
}

Checksum::Checksum(const Gemm& gemm, int64_t batch, uint64_t seed)
    : gemm_(gemm),
      batch_(batch),
      has_product_(gemm.operands.alpha.value != 0 && gemm.problem.k > 0) {
  const Problem& p = gemm.problem;
  const int64_t inner = std::max(p.k, p.n);
  storage_.resize(p.n + 2 * inner + 6 * p.m);
  double* next = storage_.data();
  const auto take = [&](int64_t count) { return std::exchange(next, next + count); };
  x_ = take(p.n);
  b_sums_ = take(inner);
  b_sizes_ = take(inner);
  for (double** vector :
       {&product_sums_, &product_sizes_, &addend_sums_, &addend_sizes_, &sums_, &sizes_}) {
    *vector = take(p.m);
  }

  choose_weights(seed);
  if (!weigh_product(false, product_sums_, product_sizes_)) {
    drop_non_finite_columns();
    weigh_product(true, product_sums_, product_sizes_);
  }
  add_addends();
}

HostMatrix Checksum::view(const Operand& operand, const void* data, int64_t rows,
                          int64_t cols) const {
  return {advanced(data, operand.type, batch_ * operand.batch_stride),
          operand.type == Type::f64,
          rows,
          cols,
          operand.row_stride,
          operand.col_stride};
}

HostMatrix Checksum::a() const {
  return view(gemm_.problem.a, gemm_.operands.a, gemm_.problem.m, gemm_.problem.k);
}

HostMatrix Checksum::b() const {
  return view(gemm_.problem.b, gemm_.operands.b, gemm_.problem.k, gemm_.problem.n);
}

// Random sizes as well as signs, or two swapped columns would cancel half the time. Each is divided
// by its column's magnitude in D, or a fault in a small column would hide behind a large one.
void Checksum::choose_weights(uint64_t seed) {
  const auto& [p, operands] = gemm_;
  const double product =
      has_product_ ? std::abs(operands.alpha.value) * typical_size(a()) * std::sqrt(p.k) : 0;
  const auto estimate = [&](int64_t most_rows) {
    std::fill_n(x_, gemm_.problem.n, 0.0);
    const auto& [p, operands] = gemm_;
    if (has_product_) add_column_sizes(b(), std::min(p.k, most_rows), product, b_sums_, x_);
    if (operands.beta.value != 0) {
      add_column_sizes(view(p.c, operands.c, p.m, p.n), std::min(p.m, most_rows),
                       std::abs(operands.beta.value), b_sums_, x_);
    }
    if (p.bias.present()) {
      add_column_sizes(view(p.bias, operands.bias, p.m, p.n), std::min(p.m, kSampledRows), 1,
                       b_sums_, x_);
    }
  };
  estimate(kSampledRows);
  if (std::find(x_, x_ + p.n, 0.0) != x_ + p.n) estimate(INT64_MAX);

  // An empty or a non-finite column is weighed as the largest is, so that it swamps no other.
  double largest = 0;
  for (int64_t j = 0; j < p.n; ++j)
    largest = std::isnormal(x_[j]) ? std::max(largest, x_[j]) : largest;
  if (largest == 0) largest = 1;
  for (int64_t j = 0; j < p.n; ++j) {
    const uint64_t bits = random_bits(seed, j);
    const double size = 0.75 + static_cast<double>(bits >> 40) * 0x1p-25;  // Below 1.25.
    x_[j] = ((bits & 1) != 0 ? size : -size) / (std::isnormal(x_[j]) ? x_[j] : largest);
  }
}

// Returns whether B x was finite.
bool Checksum::weigh_product(bool skip_non_finite, double* sums, double* sizes) {
  const Problem& p = gemm_.problem;
  std::fill_n(sums, p.m, 0.0);
  std::fill_n(sizes, p.m, 0.0);
  if (!has_product_) return true;
  std::fill_n(b_sums_, p.k, 0.0);
  std::fill_n(b_sizes_, p.k, 0.0);
  cpu_kernels().weigh(b(), {x_, nullptr, skip_non_finite, b_sums_, b_sizes_});
  if (!skip_non_finite && !all_finite(b_sums_, p.k)) return false;
  for (int64_t l = 0; l < p.k; ++l) b_sizes_[l] = std::sqrt(b_sizes_[l]);
  cpu_kernels().weigh(a(), {b_sums_, b_sizes_, false, sums, sizes});
  return true;
}

void Checksum::drop_non_finite_columns() {
  const Problem& p = gemm_.problem;
  std::fill_n(b_sizes_, p.n, 0.0);
  add_column_sizes(b(), p.k, 1, b_sums_, b_sizes_);
  for (int64_t j = 0; j < p.n; ++j) x_[j] = std::isfinite(b_sizes_[j]) ? x_[j] : 0;
  dropped_columns_ = true;
}

void Checksum::add_addends() {
  const auto& [p, operands] = gemm_;
  if (const double beta = operands.beta.value; beta != 0) {
    cpu_kernels().weigh(view(p.c, operands.c, p.m, p.n),
                        {x_, nullptr, true, addend_sums_, addend_sizes_});
    for (int64_t i = 0; i < p.m; ++i) {
      addend_sums_[i] *= beta;
      addend_sizes_[i] = addend_sizes_[i] * beta * beta;
    }
  }
  if (p.bias.present()) {
    cpu_kernels().weigh(view(p.bias, operands.bias, p.m, p.n),
                        {x_, nullptr, true, addend_sums_, addend_sizes_});
  }
}

Checksum::Screen Checksum::screen() {
  const auto& [p, operands] = gemm_;
  const auto weigh_d = [this](bool skip_non_finite) {
    const Problem& p = gemm_.problem;
    std::fill_n(sums_, p.m, 0.0);
    std::fill_n(sizes_, p.m, 0.0);
    cpu_kernels().weigh(view(p.d, gemm_.operands.d, p.m, p.n),
                        {x_, nullptr, skip_non_finite, sums_, sizes_});
  };
  Screen result;
  weigh_d(false);
  result.finite = all_finite(sums_, p.m);
  if (!result.finite) weigh_d(true);

  const double alpha = operands.alpha.value;
  const double roundoff =
      std::max(ErrorModel(p).accumulator_roundoff(), info(p.d.type).unit_roundoff);
  const double growth = std::sqrt(p.k + 1);
  // Our sums are in f64 too, so they count when the product is.
  const double own_roundoff = info(Type::f64).unit_roundoff * std::sqrt(p.n + p.k) / 4;
  const double floor =
      info(p.d.type).smallest_normal * static_cast<double>(p.k + 1) *
      std::accumulate(x_, x_ + p.n, 0.0, [](double sum, double x) { return sum + std::abs(x); });
  for (int64_t i = 0; i < p.m; ++i) {
    const double expected = alpha * product_sums_[i] + addend_sums_[i];
    if (!std::isfinite(expected)) continue;
    const double product = std::abs(alpha) * product_sizes_[i];
    const double row = std::sqrt(sizes_[i] + addend_sizes_[i]);
    const double allowed =
        kThreshold * (roundoff * (product + growth * row) + own_roundoff * (product + row) + floor);
    // An element that is wrong enough makes the sum of squares overflow.
    const double excess =
        std::isfinite(allowed) ? std::abs(sums_[i] - expected) / allowed : INFINITY;
    if (excess <= 1 || sums_[i] == expected) continue;
    sizes_[i] = std::isnan(excess) ? INFINITY : excess;
    result.suspects.push_back(i);
  }
  std::stable_sort(result.suspects.begin(), result.suspects.end(),
                   [this](int64_t x, int64_t y) { return sizes_[x] > sizes_[y]; });
  return result;
}

bool Checksum::inputs_unchanged() {
  const size_t bytes = sizeof(double) * gemm_.problem.m;
  return weigh_product(dropped_columns_, sums_, sizes_) &&
         std::memcmp(sums_, product_sums_, bytes) == 0 &&
         std::memcmp(sizes_, product_sizes_, bytes) == 0;
}

}  // namespace tg
