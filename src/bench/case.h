// A problem to time, as a person or a shapes file states it: column-major.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/problem.h"
#include "core/status.h"

namespace tg::bench {

struct Case {
  std::string group;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int64_t batch = 1;
  bool trans_a = false;
  bool trans_b = false;
  Type type = Type::f32;     // FP8 has bf16 output and per-tensor scales, and i8 has i32 output.
  Type b_type = Type::none;  // These two, where they are not as above.
  Type d_type = Type::none;
  bool bias = false;
  Activation activation = Activation::none;
  std::optional<Compute> compute;           // Or else the full precision of the types.
  std::optional<int64_t> scale_a, scale_b;  // 0 for none, 1 for a scalar and 2 for a vector.
  bool on_host = false;                     // Even if there is a GPU, for the tuner.
  bool conjugate_a = false;
  bool conjugate_b = false;
  int64_t lda = 0;  // 0 means no padding.
  int64_t ldb = 0;
  int64_t ldd = 0;

  // By the name of a shapes file's column.
  Status set(std::string_view field, std::string_view value);

  // Whether the fields fit each other.
  Status check() const;

  Problem problem(Memory memory) const;
  std::string label() const;
  bool operator==(const Case&) const = default;
};

// A CSV file with a header. It needs m, n and k; docs/formats.md lists the other columns.
Result<std::vector<Case>> parse_shapes(std::string_view contents, const std::string& file_name);

}  // namespace tg::bench
