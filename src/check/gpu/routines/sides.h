// Multiplies the sides of an Equation by a vector, one factor at a time.
//
// The sums are in f64. For f64 data they also keep their rounding errors (Ogita, Rump and Oishi's
// Dot2), even across the atomic additions, and so have about twice its precision.
#pragma once

#include "check/gpu/routines/elements.h"

namespace tg::routines {

// Returns the rounding error of `sum`, which is `x` + `y` rounded.
TG_DEVICE inline double error_of_sum(double x, double y, double sum) {
  const double of_y = sum - x;
  return (x - (sum - of_y)) + (y - of_y);
}

TG_DEVICE inline void add_exactly(double& high, double& low, double value) {
  const double sum = high + value;
  low += error_of_sum(high, value, sum);
  high = sum;
}

TG_DEVICE inline void add_product(double& high, double& low, double left, double right,
                                  bool exactly) {
  if (!exactly) {
    high += left * right;
    return;
  }
  // A plain product could be fused with the addition that follows it.
  const double product = fma(left, right, 0.0);
  low += fma(left, right, -product);
  add_exactly(high, low, product);
}

TG_DEVICE inline Number total(const Sum& sum) { return sum.high + sum.low; }

TG_DEVICE inline Number difference(const Sum& left, const Sum& right) {
  return (left.high - right.high) + (left.low - right.low);
}

// Returns the error that a sum may have, in units of the roundoff. The constant stands for any
// squares that have underflowed.
TG_DEVICE inline double allowed_error(const Sum& sum, const Tolerance& tolerance) {
  return tolerance.per_magnitude * sum.magnitudes + tolerance.per_value * total(sum).size() +
         (sum.squares > 0 ? sqrt(sum.squares + 0x1p-980) : 0);
}

// The vector by which both sides are multiplied.
struct Probe {
  Range members;
  bool from_left;    // The vector is a row, and the results have an element for each column.
  int64_t unit;      // The vector is 1 at this index and 0 elsewhere. With -1 it is random.
  bool with_bounds;  // The results have the fields for allowed_error().
};

TG_DEVICE inline Probe checksum_probe(const Params& params) {
  return {params.verified, true, params.equation.rows == 1 ? 0 : -1, false};
}

enum Side : int { kInputs, kOutputs };

TG_DEVICE inline int64_t length_of(const Equation& equation, const Probe& probe) {
  return probe.from_left ? equation.cols : equation.rows;
}

// Returns the results of a side, one member after the other. The inner vectors follow both sides'.
TG_DEVICE inline Sum* sums_of(const Params& params, const Probe& probe, int side) {
  return params.sums + side * probe.members.size() * length_of(params.equation, probe);
}

template <typename Tasks>
class SideMultiplier {
 public:
  TG_DEVICE SideMultiplier(const Params& params, Tasks& tasks) : params_(params), tasks_(tasks) {}

  // All blocks must agree on the number of members, and on whether the vector is random.
  TG_STEP void run(Side side, const Probe& probe) {
    const Equation& equation = params_.equation;
    probe_ = probe;
    const int64_t members = probe.members.size();
    const Vector result{sums_of(params_, probe, side), length_of(equation, probe)};
    Vector inner{sums_of(params_, probe, 2), equation.inner_length};
    const int64_t results = members * result.length;
    tasks_.by_threads(results + members * equation.inner_vectors * inner.length, [&](int64_t i) {
      (i < results ? result.sums[i] : inner.sums[i - results]) = {};
    });
    for (int index = 0; index < (side == kInputs ? equation.terms : 1); ++index) {
      term_ = side == kInputs ? &equation.inputs[index] : &equation.outputs;
      source_ = {};
      // A unit vector picks a line of the first factor, which the second then reads in place.
      for (stage_ = probe.unit >= 0 && term_->count > 1 ? 1 : 0; stage_ < term_->count; ++stage_) {
        target_ = is_last_stage() ? result : inner;
        if (!is_last_stage()) inner.sums += members * inner.length;
        if (factor(stage_).kind != Factor::Kind::matrix) {
          permute();
        } else if (probe.unit >= 0 && term_->count == 1) {
          copy_line();
        } else {
          multiply();
        }
        source_ = target_;
      }
    }
  }

 private:
  struct Vector {
    Sum* sums = nullptr;
    int64_t length = 0;
  };

  // An element of the vector, and its part in Sum::squares.
  struct Multiplier {
    Number value;
    double spread;
  };

  TG_DEVICE bool is_last_stage() const { return stage_ + 1 == term_->count; }
  TG_DEVICE const Factor& factor(int stage) const {
    return term_->factors[probe_.from_left ? stage : term_->count - 1 - stage];
  }
  TG_DEVICE Sum& at(const Vector& vector, int64_t member, int64_t index) const {
    return vector.sums[(member - probe_.members.begin) * vector.length + index];
  }

  TG_DEVICE Number line_element(int64_t member, int64_t index) const {
    return element(factor(0).matrix, probe_.from_left ? Position{member, probe_.unit, index}
                                                      : Position{member, index, probe_.unit});
  }

  // `from` is the member's part of the source, if there is one.
  TG_DEVICE Multiplier multiplier(const Sum* from, int64_t member, int64_t index,
                                  uint32_t seed) const {
    if (from != nullptr) {
      const Sum& sum = from[index];
      if (!probe_.with_bounds) return {total(sum), sum.squares};
      const double error = allowed_error(sum, params_.tolerance) + 0x1p-490;
      return {total(sum), error * error};
    }
    if (probe_.unit < 0) return {{weight_from(seed, static_cast<uint32_t>(index))}, 1};
    const Number value = line_element(member, index);
    return {value, probe_.with_bounds ? 0 : value.re * value.re + value.im * value.im};
  }

  TG_DEVICE static void add(Sum& to, Sum own) {
    const bool adds = merge_in_warp(&to, own, [](Sum& sum, const Sum& other) {
      add_exactly(sum.high.re, sum.low.re, other.high.re);
      add_exactly(sum.high.im, sum.low.im, other.high.im);
      sum = {sum.high, sum.low + other.low, sum.squares + other.squares,
             sum.magnitudes + other.magnitudes};
    });
    if (!adds) return;
    const auto add_part = [](double& high, double& low, double value, double error) {
      if (value != 0) {
        const double earlier = add_to(high, value);
        error += error_of_sum(earlier, value, earlier + value);
      }
      if (error != 0) add_to(low, error);
    };
    add_part(to.high.re, to.low.re, own.high.re, own.low.re);
    add_part(to.high.im, to.low.im, own.high.im, own.low.im);
    if (own.squares != 0) add_to(to.squares, own.squares);
    if (own.magnitudes != 0) add_to(to.magnitudes, own.magnitudes);
  }

  // Any input, product or output may have been flushed to zero, so no size counts as less than
  // this.
  TG_DEVICE double least_size() const {
    return params_.tolerance.smallest_normal / params_.tolerance.roundoff;
  }

  TG_STEP void copy_line() {
    tasks_.by_threads(probe_.members.size() * target_.length, [&](int64_t i) {
      const Number scale = value_of(term_->scale, *params_.findings);
      if (scale.zero()) return;
      const Number value =
          scale * line_element(probe_.members.begin + i / target_.length, i % target_.length);
      const double size = value.size();
      add(target_.sums[i], {value,
                            {},
                            probe_.with_bounds ? 0 : size * size,
                            size + (1 + scale.size()) * least_size()});
    });
  }

  TG_STEP void multiply() {
    const Slices slices(turned(factor(stage_).matrix, probe_.from_left), probe_.members, false);
    tasks_.by_threads(slices.count(), [&](int64_t index) {
      const Number term_scale = value_of(term_->scale, *params_.findings);
      if (term_scale.zero()) return;
      const Number scale = is_last_stage() ? term_scale : Number{1};
      const double gain = scale.size();
      const bool complex = is_complex(params_.type);
      const bool exactly = part_type(params_.type) == Type::f64;
      const bool with_bounds = probe_.with_bounds;
      const double least = with_bounds ? least_size() : 0;
      const uint32_t seed = params_.seed.now();
      const Position start = slices.start(index);
      const Sum* const from = source_.sums != nullptr ? &at(source_, start.batch, 0) : nullptr;
      Sum sum{};
      double last_size = 0;
      double repeats = 0;
      slices.for_each(start, [&](int64_t col, const Number& value) {
        const auto [unscaled, spread] = multiplier(from, start.batch, col, seed);
        const Number x = scale * unscaled;
        add_product(sum.high.re, sum.low.re, value.re, x.re, exactly);
        if (complex) {
          add_product(sum.high.re, sum.low.re, -value.im, x.im, exactly);
          add_product(sum.high.im, sum.low.im, value.re, x.im, exactly);
          add_product(sum.high.im, sum.low.im, value.im, x.re, exactly);
        }
        sum.squares += (value.re * value.re + value.im * value.im) * spread;
        if (!with_bounds) return;
        const double size = (value.size() + least) * (unscaled.size() + least);
        sum.magnitudes += gain * (size + least) + least * (1 + value.size() + unscaled.size());
        repeats += size == last_size ? gain * size : 0;
        last_size = size;
      });
      const Tolerance& tolerance = params_.tolerance;
      sum.squares *= gain * gain;
      sum.magnitudes += repeats * tolerance.per_magnitude_of_repeats / tolerance.per_magnitude;
      add(at(target_, start.batch, start.row), sum);
    });
  }

  // Each thread follows one row through all the swaps, so that none has to wait for another.
  TG_STEP void permute() {
    const Factor& permutation = factor(stage_);
    const int64_t rows = params_.equation.rows;
    const bool gathers = (permutation.kind == Factor::Kind::permutation) != probe_.from_left;
    tasks_.by_threads(probe_.members.size() * rows, [&](int64_t i) {
      const int64_t member = probe_.members.begin + i / rows;
      const int64_t row = i % rows;
      const TensorView pivots = permutation.matrix;
      auto moved = static_cast<int32_t>(row);
      for (int32_t step = 0; step < pivots.rows; ++step) {
        const auto pivot = static_cast<int32_t>(pivot_at(pivots, member, step, rows));
        const int32_t unless_step = moved == pivot ? step : moved;
        moved = moved == step ? pivot : unless_step;
      }
      const int64_t from = gathers ? moved : row;
      Sum& to = at(target_, member, gathers ? row : moved);
      if (source_.sums != nullptr) {
        to = at(source_, member, from);
      } else {
        const auto [value, spread] = multiplier(nullptr, member, from, params_.seed.now());
        to = {value, {}, spread, 0};
      }
    });
  }

  const Params& params_;
  Tasks& tasks_;
  Probe probe_{};
  const Term* term_ = nullptr;
  int stage_ = 0;  // The number of the term's factors that have been applied.
  Vector source_, target_;
};

}  // namespace tg::routines
