// The one description of a matrix multiply:
//
//   D = activation(alpha * scale_a * scale_b * (A B) + beta * C + bias)
//
// Transposes and storage orders are folded into strides at the entrance, so A is always m x k and
// B is k x n, under the names that the caller gave them. A bias or a scale is an m x n matrix too,
// with a stride of 0 along each axis on which it repeats.
//
// In a grouped product each member of the batch covers only its own range of one axis, and is
// otherwise indexed like any other. So an operand that runs along that axis has no batch stride.
#pragma once

#include <cstdint>
#include <string>

#include "core/type.h"

namespace tg {

enum class Memory : uint8_t { host, device };
enum class Activation : uint8_t { none, relu, gelu };
enum class Axis : uint8_t { none, m, n, k };

// The cheapest arithmetic that the caller allows. A backend may always do better.
enum class Compute : uint8_t { f64, f32, tf32, f32_as_bf16, f32_as_f16, f16, fp8_fast };

// Strides count elements.
struct Operand {
  Type type = Type::none;
  int64_t row_stride = 0;
  int64_t col_stride = 0;
  int64_t batch_stride = 0;
  int alignment = 16;     // Bytes that the base address is a multiple of.
  bool indirect = false;  // Its data is an array of pointers, one for each member of the batch.

  TG_HOST_DEVICE constexpr bool present() const { return type != Type::none; }
  TG_HOST_DEVICE constexpr int64_t index(int64_t batch, int64_t row, int64_t col) const {
    return batch * batch_stride + row * row_stride + col * col_stride;
  }
  // The address that index() counts from.
  template <typename Void>
  TG_HOST_DEVICE constexpr Void* base(Void* data, int64_t batch) const {
    return indirect ? static_cast<Void* const*>(data)[batch] : data;
  }
  // A matrix with both strides 1 has a single row or column, and counts as column-major.
  TG_HOST_DEVICE constexpr bool column_major() const { return row_stride == 1; }
  TG_HOST_DEVICE constexpr int64_t leading_dimension() const {
    return column_major() ? col_stride : row_stride;
  }
  bool operator==(const Operand&) const = default;
};

struct Problem {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int64_t batch = 1;
  Memory memory = Memory::host;
  Operand a, b, c, d;
  Operand bias, scale_a, scale_b;
  Activation activation = Activation::none;
  Compute compute = Compute::f32;
  bool narrow_reduction = false;  // Partial sums may be rounded to D's type.
  Type scalar_type = Type::f32;   // Of an alpha or beta on the device.
  Axis grouped = Axis::none;

  // Whether strides alone say where every member of the batch lies.
  TG_HOST_DEVICE constexpr bool strided() const {
    return grouped == Axis::none && !a.indirect && !b.indirect && !c.indirect && !d.indirect;
  }
  // Whether the members of the batch divide one D among them.
  TG_HOST_DEVICE constexpr bool shares_d() const {
    return grouped == Axis::m || grouped == Axis::n;
  }
  bool empty() const { return m == 0 || n == 0 || batch == 0; }
  double flops() const;
  bool operator==(const Problem&) const = default;
};

struct Scalar {
  double value = 0;
  const void* device = nullptr;  // If set, read in stream order in place of `value`.

  bool may_be_nonzero() const { return device != nullptr || value != 0; }
};

// What changes from one launch of a problem to the next. C is never read when beta is 0, nor A and
// B when alpha is.
struct Operands {
  const void* a = nullptr;
  const void* b = nullptr;
  const void* c = nullptr;
  void* d = nullptr;
  const void* bias = nullptr;
  const void* scale_a = nullptr;
  const void* scale_b = nullptr;
  Scalar alpha{1};
  Scalar beta{0};
  const int32_t* group_ends = nullptr;  // Each group starts where the one before it ends.
};

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  TG_HOST_DEVICE constexpr int64_t size() const { return end - begin; }
  TG_HOST_DEVICE constexpr bool holds(int64_t index) const { return begin <= index && index < end; }
};

// Whatever the ends hold, it lies within `size`.
TG_HOST_DEVICE constexpr Range group_range(const int32_t* ends, int64_t group, int64_t size) {
  const int64_t begin = clamped<int64_t>(group > 0 ? ends[group - 1] : 0, 0, size);
  return {begin, clamped<int64_t>(ends[group], begin, size)};
}

// A problem with its data.
struct Gemm {
  Problem problem;
  Operands operands;

  // What one member of the batch covers of an axis.
  TG_HOST_DEVICE constexpr Range range(Axis axis, int64_t batch) const {
    const int64_t size = axis == Axis::m ? problem.m : (axis == Axis::n ? problem.n : problem.k);
    return axis == problem.grouped ? group_range(operands.group_ends, batch, size) : Range{0, size};
  }
};

struct Position {
  int64_t batch = 0;
  int64_t row = 0;
  int64_t col = 0;
};

// A matrix stored with leading dimension `ld`, whose rows are contiguous if `row_major`.
Operand matrix(Type type, int64_t ld, bool row_major, int64_t batch_stride = 0);

// One value for each row of D, for each column, or for the whole of it.
Operand per_row(Type type, int64_t batch_stride = 0);
Operand per_column(Type type, int64_t batch_stride = 0);
Operand per_tensor(Type type);

Operand transposed(Operand operand);

// The same product written as D' = B' A', over the same memory.
Problem transposed(const Problem& problem);
Operands transposed(Operands operands);
Gemm transposed(const Gemm& gemm);

// Elements from the first of a rows x cols x batch operand to its last, inclusive.
int64_t extent(const Operand& operand, int64_t rows, int64_t cols, int64_t batch);

// Sets each operand's alignment from its address. An indirect one keeps what was promised of it.
void measure_alignment(Gemm& gemm);

// Whether every line of the operand starts on a multiple of 16 bytes.
bool lines_aligned(const Operand& operand, int64_t batch);

// "1024x512x64", with the batch if there is one.
std::string shape_text(int64_t m, int64_t n, int64_t k, int64_t batch);

}  // namespace tg
