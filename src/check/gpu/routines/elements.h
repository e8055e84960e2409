// Reads and writes the elements of a batch of matrices, and divides them among threads.
#pragma once

#include "check/gpu/routines/atomics.h"
#include "check/gpu/routines/params.h"
#include "core/formula.h"
#include "core/random.h"

namespace tg::routines {

TG_DEVICE inline Number conjugate(const Number& value) { return {value.re, -value.im}; }

// The divisor is scaled first, so that its square cannot overflow.
TG_DEVICE inline Number quotient(const Number& value, const Number& divisor) {
  if (divisor.im == 0) return {value.re / divisor.re, value.im / divisor.re};
  const double size = divisor.size();
  const Number unit{divisor.re / size, divisor.im / size};
  const double length = size * (unit.re * unit.re + unit.im * unit.im);
  const Number product = value * conjugate(unit);
  return {product.re / length, product.im / length};
}

TG_DEVICE inline Number value_of(Scale scale, const Findings& findings) {
  if (scale == Scale::one) return {1};
  if (scale == Scale::one_if_alpha) return {findings.alpha.zero() ? 0.0 : 1.0};
  if (scale == Scale::beta) return findings.beta;
  return scale == Scale::alpha ? findings.alpha : conjugate(findings.alpha);
}

TG_DEVICE inline TensorView turned(TensorView matrix, bool turns) {
  if (!turns) return matrix;
  matrix.layout = transposed(matrix.layout);
  std::swap(matrix.rows, matrix.cols);
  return matrix;
}

// Returns whether the element is a 0 or a 1 that a triangular matrix does not store.
TG_DEVICE inline bool is_implied(const Operand& layout, int64_t row, int64_t col) {
  return layout.triangular != Triangular::no &&
         (!layout.stores(row, col) ||
          (layout.triangular == Triangular::unit_diagonal && row == col));
}

TG_STEP inline Number element(const TensorView& matrix, const Position& at) {
  if (is_implied(matrix.layout, at.row, at.col)) return {at.row == at.col ? 1.0 : 0.0};
  return number_at(matrix.layout, matrix.data, at);
}

TG_STEP inline void set_element(const TensorView& matrix, const Position& at, Number value) {
  const Operand& layout = matrix.layout;
  if (layout.conjugate) value.im = -value.im;
  if (layout.hermitian && at.row == at.col) value.im = 0;
  store_number(layout.type, layout.base(const_cast<void*>(matrix.data), at.batch),
               layout.index(at.batch, at.row, at.col), value);
}

// Returns the row that is swapped with row `step`. A pivot that is out of range swaps nothing.
TG_DEVICE inline int64_t pivot_at(const TensorView& pivots, int64_t member, int64_t step,
                                  int64_t rows) {
  const int64_t pivot =
      static_cast<const int32_t*>(pivots.data)[pivots.layout.index(member, step, 0)];
  return pivot >= 1 && pivot <= rows ? pivot - 1 : step;
}

// A slice is every `slices`-th element of one row, and is the work of one thread. Neighbouring
// threads get neighbouring addresses, whichever way the matrix is stored.
class Slices {
 public:
  // With `stored_only`, they leave out the mirror image of a symmetric matrix.
  TG_DEVICE Slices(const TensorView& matrix, const Range& members, bool stored_only)
      : matrix_(matrix),
        members_(members),
        stored_only_(stored_only),
        rows_first_(matrix.layout.row_stride == 1 && matrix.rows >= kWarp),
        slices_(clamped<int64_t>(matrix.cols / kUsualLength, 1, kMostSlices)) {
    if (!rows_first_ && matrix.cols >= 4 * kWarp) slices_ = round_up(slices_, kWarp);
  }

  TG_DEVICE int64_t count() const { return members_.size() * matrix_.rows * slices_; }

  // Returns the position of a slice's first element, had the matrix no triangle.
  TG_DEVICE Position start(int64_t index) const {
    const int64_t inner = rows_first_ ? matrix_.rows : slices_;
    const int64_t outer = rows_first_ ? slices_ : matrix_.rows;
    const int64_t first = index % inner;
    const int64_t member = index / inner / outer;
    const int64_t second = index / inner - member * outer;
    return {members_.begin + member, rows_first_ ? first : second, rows_first_ ? second : first};
  }

  // Calls visit(column, value) for each element of the slice, apart from a triangle's zeros.
  template <typename Visit>
  TG_DEVICE void for_each(const Position& start, Visit visit) const {
    const Operand layout = matrix_.layout;
    const void* const base = layout.base(matrix_.data, start.batch);
    const int64_t row = start.row;
    int64_t col = start.col;
    int64_t end = matrix_.cols;
    if (stored_only_ || layout.triangular != Triangular::no) {
      if (layout.fill == Fill::lower && row < end) end = row + 1;
      if (layout.fill == Fill::upper && row > col) col += round_up(row - col, slices_);
    }
    // Several loads are in flight before the first value is used.
    for (; col < end; col += kGroup * slices_) {
      int64_t offsets[kGroup];
      for (int i = 0; i < kGroup; ++i) {
        const int64_t own = col + i * slices_ < end ? col + i * slices_ : col;
        const Position at = layout.stores(row, own) ? Position{0, row, own} : Position{0, own, row};
        offsets[i] = layout.index(start.batch, at.row, at.col);
      }
      Number values[kGroup];
      if (layout.type == Type::f32) load_group<float, 1>(base, offsets, values);
      if (layout.type == Type::f64) load_group<double, 1>(base, offsets, values);
      if (layout.type == Type::c64) load_group<float, 2>(base, offsets, values);
      if (layout.type == Type::c128) load_group<double, 2>(base, offsets, values);
      if (layout.type == Type::i32) load_group<int32_t, 1>(base, offsets, values);
      for (int i = 0; i < kGroup; ++i) {
        const int64_t own = col + i * slices_;
        if (own < end) visit(own, as_seen(layout, row, own, values[i]));
      }
    }
  }

 private:
  static constexpr int64_t kWarp = 32;
  static constexpr int64_t kUsualLength = 32;
  static constexpr int64_t kMostSlices = 1 << 16;
  static constexpr int kGroup = 4;

  template <typename Real, int kParts>
  TG_DEVICE static void load_group(const void* base, const int64_t (&offsets)[kGroup],
                                   Number (&values)[kGroup]) {
    for (int i = 0; i < kGroup; ++i) {
      const Real* const parts = static_cast<const Real*>(base) + kParts * offsets[i];
      values[i].re = parts[0];
      if constexpr (kParts == 2) values[i].im = parts[1];
    }
  }

  TG_DEVICE static Number as_seen(const Operand& layout, int64_t row, int64_t col, Number value) {
    if (row == col && layout.triangular == Triangular::unit_diagonal) return {1};
    if (row == col && layout.hermitian) return {value.re};
    return layout.conjugate != (layout.hermitian && !layout.stores(row, col)) ? conjugate(value)
                                                                              : value;
  }

  TensorView matrix_;
  Range members_;
  bool stored_only_;
  bool rows_first_;
  int64_t slices_;
};

}  // namespace tg::routines
