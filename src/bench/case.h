// A problem to time, as the command line or a shapes file states it. Matrices are column-major, as
// in BLAS.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/problem.h"
#include "core/status.h"

namespace tg::bench {

// Values, under the names of the columns of a shapes file.
using Fields = std::vector<std::pair<std::string_view, std::string>>;

struct Case {
  std::string group;  // A label. The results have a geometric mean for each group.
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int64_t batch = 1;
  bool trans_a = false;
  bool trans_b = false;
  // The inputs' type, which is also the output's by default. FP8 defaults to a bf16 output and
  // per-tensor scales, and i8 to an i32 output.
  Type type = Type::f32;
  // If set, b_type and d_type override what `type` implies for B and for D.
  Type b_type = Type::none;
  Type d_type = Type::none;
  bool bias = false;
  Activation activation = Activation::none;
  std::optional<Compute> compute;           // The default is the full precision of the types.
  std::optional<int64_t> scale_a, scale_b;  // 0 for none, 1 for a scalar and 2 for a vector.
  bool on_host = false;  // Tells the tuner to use the CPU even if there is a GPU.
  bool conjugate_a = false;
  bool conjugate_b = false;
  int64_t lda = 0;  // 0 means no padding.
  int64_t ldb = 0;
  int64_t ldd = 0;
  // With a triangle the problem is a rank-k update, whose B is the transpose or the adjoint of A.
  Fill triangle = Fill::full;
  bool hermitian = false;
  // For a BLAS call of a run: its routine, and the path of its library.
  std::string routine;
  std::string library;

  // An empty value leaves its field at the default, if it has one. The result is checked.
  static Result<Case> of(const Fields& fields);

  // Parses `value` into the field that has that column name in a shapes file.
  Status set(std::string_view field, std::string_view value);

  // Fails if the fields contradict each other.
  Status check() const;

  Problem problem(Memory memory) const;
  std::string label() const;
  auto operator<=>(const Case&) const = default;
};

}  // namespace tg::bench
