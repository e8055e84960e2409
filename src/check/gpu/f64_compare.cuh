// Compares the f64 checksums of a result with those that were predicted from its inputs.
#pragma once

#include "check/gpu/f64_checksum_params.h"
#include "check/gpu/small_rows.cuh"
#include "core/formula.h"

namespace tg {

// `scale` is the factor that the sums of the inputs leave out. Returns whether the line passes, and
// otherwise notes it in `suspects`.
__device__ inline bool compare_line(const F64Comparison& comparison, int64_t line,
                                    const Number& scale, Suspects& suspects) {
  const ChecksumTolerance& tolerance = comparison.tolerance;
  const F64Sum product = comparison.product[line];
  const F64Sum addends = comparison.addends[line];
  const F64Sum stored = comparison.stored[line];
  const Number expected = scale * Number{product.re, product.im} + Number{addends.re, addends.im};
  const double terms = scale.size() * scale.size() * product.squares + addends.squares;
  if (!is_finite(expected) || !is_finite(terms)) {
    suspects.skipped = 1;
    return false;
  }
  // A library may round the product before it adds to it.
  const double rounded = addends.squares > 0 ? terms + stored.squares : stored.squares;
  const double allowed = tolerance.sum * sqrt(fmax(terms, stored.squares)) +
                         tolerance.rounding * sqrt(rounded) + tolerance.sum_floor * scale.size() +
                         tolerance.rounding_floor;
  const double residual = (Number{stored.re, stored.im} - expected).size();
  if (!(residual <= allowed && is_finite(allowed))) {
    suspects.flag(comparison.first_line + line,
                  isnan(residual / allowed) ? INFINITY : residual / allowed + 1);
    return false;
  }
  const bool too_large =
      terms > 0 && sqrt(stored.squares) >
                       largest_norm(sqrt(terms), sqrt(comparison.k + 2), tolerance.rounding_floor);
  if (too_large) suspects.flag(comparison.first_line + line, stored.squares / terms);
  return !too_large;
}

// `index` is below search.rows().
__device__ inline bool is_small_row(const F64Comparison& comparison, const SmallRowSearch& search,
                                    uint32_t index, uint32_t seed) {
  return is_small_row<double>(search, search.start(index, seed), [&](const Position& at) {
    const double size = number_at(search.d, search.data, at).size();
    return ElementInColumn<double>{size * size,
                                   comparison.stored[at.batch * search.n + at.col].squares};
  });
}

}  // namespace tg
