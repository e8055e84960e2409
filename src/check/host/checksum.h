// The screen for wrong results: D x against alpha A (B x) + beta C x + bias x, for a random x.
// It reads each operand once. Its threshold is statistical, so a row that it flags is only a
// suspect, until confirm.h recomputes it.
#pragma once

#include <mutex>
#include <vector>

#include "check/host/weigh.h"
#include "core/finding.h"

namespace tg {

class Checksum {
 public:
  // Reads the inputs of one member of a batch. Call it before the product is computed.
  Checksum(const Gemm& member, uint64_t seed, int threads);

  struct Screen {
    std::vector<int64_t> suspects;  // Rows, the most suspect first.
    Range masked;                   // Holds the rows left out for a NaN or an Inf in an addend.
    bool finite = true;             // Whether all of D is.
    Magnitudes largest;
  };

  // For a plan with fused checks: a block of its sums, which lies at `first` in the member.
  void add_block(const Plane& block, const Position& first, std::mutex& adding);
  // Whether those were all finite, and stay so in D's type.
  bool blocks_are_in_range(const Gemm& member) const;

  // From those blocks if `fused`, and otherwise from D. Rows of A and columns of B that hold a NaN
  // or an Inf are left out.
  Screen screen(const Gemm& member, bool fused);

  // Whether A and B still give the sums that they gave before the call.
  bool inputs_unchanged(const Gemm& member);

 private:
  // A vector with a plane for each part, and a measure of what was added up.
  struct Sums {
    double* parts[2];
    double* sizes;

    Number at(int64_t i) const { return {parts[0][i], parts[1] != nullptr ? parts[1][i] : 0}; }
    void clear(int64_t count) const;
  };

  void choose_weights(const Gemm& member, uint64_t seed);
  // Adds to `out`, and returns the largest magnitude.
  double weigh_parts(Plane plane, const double* x, bool skip_non_finite, const Sums& out) const;
  bool weigh_product(const Gemm& member, const Sums& out);
  void drop_non_finite_columns(const Gemm& member);
  void add_addends(const Gemm& member);

  int threads_;
  bool dropped_columns_ = false;
  Magnitudes largest_;

  // One allocation for all the vectors.
  std::vector<double> storage_;
  double* x_;         // n
  double* scaled_x_;  // The same, times scale_b.
  Sums b_;            // k; they serve as n while x is chosen.
  Sums product_;      // m, as are the rest.
  Sums addends_;
  Sums result_;  // Of D, or of the product once more.
};

}  // namespace tg
