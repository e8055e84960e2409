// The matrices on which our own implementations of LAPACK's routines work.
#pragma once

#include <complex>
#include <vector>

#include "core/formula.h"
#include "core/tensor_view.h"

namespace tg {

// A column-major matrix of double or of std::complex<double>.
template <typename T>
class Dense {
 public:
  static constexpr Type kType = std::is_same_v<T, double> ? Type::f64 : Type::c128;

  Dense(int64_t rows, int64_t cols) : rows_(rows), cols_(cols), values_(rows * cols) {}
  explicit Dense(const TensorView& from) : Dense(from.rows, from.cols) {
    for (int64_t col = 0; col < cols_; ++col) {
      for (int64_t row = 0; row < rows_; ++row)
        store_number(kType, values_.data(), row + col * rows_,
                     number_at(from.layout, from.data, {0, row, col}));
    }
  }

  static Dense identity(int64_t rows, int64_t cols) {
    Dense made(rows, cols);
    for (int64_t i = 0; i < std::min(rows, cols); ++i) made(i, i) = 1;
    return made;
  }

  int64_t rows() const { return rows_; }
  int64_t cols() const { return cols_; }
  T& operator()(int64_t row, int64_t col) { return values_[row + col * rows_]; }
  T operator()(int64_t row, int64_t col) const { return values_[row + col * rows_]; }
  void swap_columns(int64_t one, int64_t other) {
    for (int64_t row = 0; row < rows_; ++row) std::swap((*this)(row, one), (*this)(row, other));
  }
  TensorView view() const {
    return {"", matrix(kType, rows_, false), values_.data(), rows_, cols_};
  }

  // It writes only what `to` stores.
  void store_in(const TensorView& to) const {
    for (int64_t col = 0; col < to.cols; ++col) {
      const Range part = to.stored_part(col);
      for (int64_t row = part.begin; row < part.end; ++row) {
        Number value = load_number(kType, values_.data(), row + col * rows_);
        if (to.layout.hermitian && row == col) value.im = 0;
        store_number(to.layout.type, const_cast<void*>(to.data), to.layout.index(0, row, col),
                     value);
      }
    }
  }

 private:
  int64_t rows_, cols_;
  std::vector<T> values_;
};

inline double conjugate(double value) { return value; }
inline std::complex<double> conjugate(const std::complex<double>& value) {
  return std::conj(value);
}

}  // namespace tg
