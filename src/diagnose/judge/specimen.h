// A product with operands of its own in host memory, which can be made again at another size or in
// another type.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "core/excerpt.h"

namespace tg::diagnose {

// A call without its data. Its batch is strided, and C has D's layout.
struct Recipe {
  Problem problem;
  Number alpha{1};
  Number beta;
  float output_scale = 1;  // Counts if the problem has extras.scale_d.
};

// By Excerpt::Tensor.
inline constexpr std::array<Operand Problem::*, Excerpt::kTensors> kOperandOf = {
    &Problem::a,    &Problem::b,       &Problem::c,      &Problem::d,
    &Problem::bias, &Problem::scale_a, &Problem::scale_b};

// What a tensor holds of a problem. A bias or a scale has one element along an axis on which it
// repeats.
struct Sides {
  int64_t rows, cols;
};
Sides sides_of(const Problem& problem, int tensor);

// Column-major and unpadded, with the full precision of `type`.
Problem plain_problem(Type type, int64_t m, int64_t n, int64_t k, Memory memory);

// Each matrix keeps its order and its padding.
Problem resized(const Problem& problem, int64_t m, int64_t n, int64_t k, int64_t batch);

// To m, n, k and the batch. A triangle stays square.
inline Problem resized(const Problem& p, const std::array<int64_t, 4>& sizes) {
  return resized(p, sizes[0], p.d.fill == Fill::full ? sizes[1] : sizes[0], sizes[2], sizes[3]);
}

// With all matrices in `type`, and its full precision.
Problem retyped(Problem problem, Type type);

// Gives an element of a tensor, as the product sees it.
using Values = std::function<Number(int tensor, const Position& at)>;

// The same every time.
Number random_value(int tensor, const Position& at);

Operands operands_at(const Recipe& recipe, const std::array<void*, Excerpt::kTensors>& data,
                     const float* output_scale);

struct Specimen {
  // Padding and D are NaN.
  static Specimen make(const Recipe& recipe, const Values& values);

  // It points into this.
  Gemm gemm() const;

  Recipe recipe;
  std::array<std::vector<char>, Excerpt::kTensors> tensors;  // Empty if the call has none.
};

}  // namespace tg::diagnose
