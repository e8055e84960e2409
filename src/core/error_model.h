// How far from the exact value a correct backend may be, given the arithmetic that the caller
// allowed. The checker, the benchmark and the tests all take their tolerances from here.
#pragma once

#include <cmath>

#include "core/problem.h"

namespace tg {

// One element of D in higher precision, with the sizes of what went into it.
struct ExactElement {
  double value = 0;     // Not rounded to D's type.
  double products = 0;  // The sum over l of |a(i,l)| |b(l,j)|.
  double inputs = 0;    // The sum over l of |a(i,l)| + |b(l,j)|.
  double scale = 0;     // |alpha scale_a scale_b|
  double addends = 0;   // |beta c| + |bias|
  double peak = 0;      // The largest size of the running sum. Known only with a narrow reduction.
};

class ErrorModel {
 public:
  ErrorModel() = default;
  explicit ErrorModel(const Problem& problem);

  // No order of summation gives a larger error than this.
  TG_HOST_DEVICE double bound(const ExactElement& element) const;

  // Whether `got` is a correct result for an element whose inputs are all finite.
  TG_HOST_DEVICE bool accepts(const ExactElement& element, double got) const;

  // Whether some order of summation leaves the range of the accumulator or of D.
  TG_HOST_DEVICE bool may_overflow(const ExactElement& element) const;

  // A generous rms error over rms(D) for zero-mean random data. The bound grows with k until it
  // would miss a dropped k-step; this does not.
  double typical_relative_error() const { return typical_; }

  // The same for the sum alone, before anything is rounded to D's type.
  double typical_sum_error() const { return typical_sum_; }

  double accumulator_roundoff() const { return accumulator_roundoff_; }

 private:
  double steps_;
  double accumulator_roundoff_;
  double product_error_;  // Relative to the sum of magnitudes.
  double output_roundoff_;
  bool activated_;
  double activation_error_;
  double activation_slope_;
  double smallest_term_;
  double smallest_output_;
  double largest_term_;
  double largest_output_;
  double narrow_parts_;
  double typical_sum_;
  double typical_;
};

TG_HOST_DEVICE inline double ErrorModel::bound(const ExactElement& element) const {
  const double magnitude = element.scale * element.products + element.addends;
  // Each part is rounded, and so is each running sum of parts, which may include the addends.
  const double narrowed =
      narrow_parts_ == 0
          ? 0
          : output_roundoff_ *
                (magnitude + narrow_parts_ * (element.scale * element.peak + element.addends));
  // Any input, scaled input or partial sum below the normal range may be flushed to zero.
  const double flushed = smallest_term_ * fmax(1.0, element.scale) * (steps_ + element.inputs);
  const double computed = activation_slope_ * (product_error_ * magnitude + narrowed + flushed) +
                          activation_error_ * magnitude;
  return computed + output_roundoff_ * (fabs(element.value) + computed) + smallest_output_;
}

TG_HOST_DEVICE inline bool ErrorModel::accepts(const ExactElement& element, double got) const {
  if (fabs(got - element.value) <= bound(element)) return true;
  // An overflow also shows as saturation, or as the zero that an activation makes of -Inf.
  const bool overflowed =
      got - got != 0 || fabs(got) == largest_output_ || (activated_ && got == 0);
  return overflowed && may_overflow(element);
}

TG_HOST_DEVICE inline bool ErrorModel::may_overflow(const ExactElement& element) const {
  // A library may apply alpha to an input, or to a partial sum.
  const double term =
      fmax(element.products, element.inputs) * fmax(1.0, element.scale) + element.addends;
  return !(term * (1 + product_error_) < largest_term_ &&
           fabs(element.value) + bound(element) < largest_output_);
}

}  // namespace tg
