// The screen for wrong results: D x against alpha A (B x) + beta C x + bias x, for a random x.
// It reads each operand once. Its threshold is statistical, so a row that it flags is only a
// suspect, until confirm.h recomputes it.
#pragma once

#include <vector>

#include "check/cpu_kernels.h"
#include "core/problem.h"

namespace tg {

class Checksum {
 public:
  // Real f32 or f64 throughout, strided, and linear.
  static bool applies(const Problem& problem);

  // Reads the inputs of one matrix of the batch. Call it before the product is computed.
  Checksum(const Gemm& gemm, int64_t batch, uint64_t seed);

  struct Screen {
    std::vector<int64_t> suspects;  // Rows, the most suspect first.
    bool finite = true;             // Whether all of D is.
  };

  // Reads D. Rows of A and columns of B that hold a NaN or an Inf are left out.
  Screen screen();

  // Whether A and B still give the sums that they gave before the call.
  bool inputs_unchanged();

 private:
  HostMatrix view(const Operand& operand, const void* data, int64_t rows, int64_t cols) const;
  HostMatrix a() const;
  HostMatrix b() const;

  void choose_weights(uint64_t seed);
  bool weigh_product(bool skip_non_finite, double* sums, double* sizes);
  void drop_non_finite_columns();
  void add_addends();

  const Gemm& gemm_;
  int64_t batch_;
  bool has_product_;
  bool dropped_columns_ = false;

  // One allocation for all the vectors.
  std::vector<double> storage_;
  double* x_;       // n
  double* b_sums_;  // k, as is the next; both serve as n while x is chosen.
  double* b_sizes_;
  double* product_sums_;  // m, as are the rest.
  double* product_sizes_;
  double* addend_sums_;
  double* addend_sizes_;
  double* sums_;  // Of D, or of the product once more.
  double* sizes_;
};

}  // namespace tg
