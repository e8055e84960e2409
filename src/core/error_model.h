// How far from the exact value a correct backend may be, given the arithmetic that the caller
// allowed. The checker, the benchmark and the tests all take their tolerances from here.
#pragma once

#include "core/problem.h"

namespace tg {

// One element of D in higher precision, with the sizes of what went into it.
struct ExactElement {
  double value = 0;     // Not rounded to D's type.
  double products = 0;  // The sum over l of |a(i,l)| |b(l,j)|.
  double inputs = 0;    // The sum over l of |a(i,l)| + |b(l,j)|.
  double scale = 0;     // |alpha scale_a scale_b|
  double addends = 0;   // |beta c| + |bias|
};

class ErrorModel {
 public:
  explicit ErrorModel(const Problem& problem);

  // No order of summation gives a larger error than this.
  double bound(const ExactElement& element) const;

  // Whether `got` is a correct result for an element whose inputs are all finite.
  bool accepts(const ExactElement& element, double got) const;

  // Whether some order of summation leaves the range of the accumulator or of D.
  bool may_overflow(const ExactElement& element) const;

  // A generous rms error over rms(D) for zero-mean random data. The bound grows with k until it
  // would miss a dropped k-step; this does not.
  double typical_relative_error() const { return typical_; }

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
  double typical_;
};

}  // namespace tg
