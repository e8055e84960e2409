// Judging a user's own results: against a higher-precision product, or against any reference.
#pragma once

#include <optional>

#include "diagnose/files/array.h"
#include "diagnose/judge/assessment.h"

namespace tg::diagnose {

struct Judged {
  std::string name;
  Type type = Type::none;  // Whose tolerance applied.
  std::string tolerance;   // In words.
  Assessment assessment;
  int64_t unjudged = 0;              // Elements with a NaN or an Inf among their inputs.
  std::optional<Compute> passes_as;  // Cheaper arithmetic that would explain its errors.
};

struct ProductOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  double alpha = 1;
  std::optional<Compute> compute;  // Else the full precision of the types.
  bool narrow_reduction = false;
};

// `a` and `b` are multiplied as NumPy's matmul does it, and so are batches and vectors.
Result<std::vector<Judged>> judge_products(const Array& a, const Array& b,
                                           std::span<const Array> results,
                                           const ProductOptions& options);

// Each element may be off by `tolerance` times its own size and its row's rms. Without one it is
// that of the narrower type.
Result<Judged> judge_against(const Array& reference, const Array& result,
                             std::optional<double> tolerance);

// For values that were widened to be saved. Fails unless `type` holds every one of them.
Result<Array> narrowed(const Array& array, Type type);

}  // namespace tg::diagnose
