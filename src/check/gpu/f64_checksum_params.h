// The parts of the f64 checksums that the host and the scan kernel both describe. Every problem
// here has D column-major.
#pragma once

#include "check/gpu/scan_params.h"

namespace tg {

// The matrix is stored as `lines` lines of `length` adjacent elements.
struct F64GemvJob {
  const void* data;
  const F64Sum* weights;  // If it is null, only the squares are summed.
  F64Sum* out;
  int64_t line_stride, batch_stride;  // Both count bytes.
  Number factor;
  int length, lines;
  int lane_bits;  // The logarithm of the number of lanes that share a line.
  int span;       // The number of terms in an item.
  uint32_t items_over_length, items_over_lines, items;
  Type type;
  bool along;  // Whether the sums run along the lines, or across them.
  bool indirect, conjugate;
  bool skips_nan_weights;

  // A lane loads 8 bytes at a time, or one element if that is larger.
  TG_HOST_DEVICE static constexpr int elements_in_load(int size) { return size < 8 ? 8 / size : 1; }
  TG_HOST_DEVICE static constexpr int loads_at_once(bool complex) { return complex ? 4 : 8; }

  // Divides the job into about `wanted` items.
  TG_HOST_DEVICE void divide(uint32_t batches, uint32_t wanted) {
    const int in_load = elements_in_load(size_of(type));
    lane_bits = 5;
    while (lane_bits > 3 && length <= in_load << (lane_bits - 1)) --lane_bits;
    const int width = in_load << lane_bits;
    const int height = loads_at_once(is_complex(type)) << (5 - lane_bits);
    const uint32_t over_sums = along ? ceil_div(lines, height) : ceil_div(length, width);
    const uint32_t loads = along ? ceil_div(length, width) : ceil_div(lines, height);
    const uint32_t loads_in_span =
        ceil_div(loads, clamped(wanted / over_sums / batches, 1U, loads));
    span = loads_in_span * (along ? width : height);
    items_over_lines = along ? over_sums : ceil_div(loads, loads_in_span);
    items_over_length = along ? ceil_div(loads, loads_in_span) : over_sums;
    items = items_over_lines * items_over_length * batches;
  }
};

// Multiplies an operand by one of the vectors of F64Layout, and adds the result to another.
struct F64Product {
  const Operand& operand;
  const void* data;
  Axis terms;
  int out;  // An F64Layout::Vector.

  // Returns whether f64_gemv.cuh can do it, if there are no scales.
  TG_HOST_DEVICE bool suits_gemv(const Problem& p) const {
    const int64_t size = size_of(operand.type);
    const int64_t length = p.size(operand.column_major() ? terms : F64Layout::axis(out));
    const int64_t offsets = (length | operand.leading_dimension() | operand.batch_stride) * size |
                            (operand.indirect ? size : reinterpret_cast<intptr_t>(data));
    return !is_fp8(operand.type) && offsets % 8 == 0 &&
           (operand.column_major() || operand.col_stride == 1) && operand.fill == Fill::full &&
           !operand.hermitian && is_complex(operand.type) == is_complex(p.d.type) &&
           p.grouped == Axis::none && p.m > 0 && p.n > 0 && p.k > 0 &&
           (p.m + p.n + p.k) * p.batch <= INT32_MAX / 2;
  }

  // `weights` is an F64Layout::Vector, or negative to sum only the squares. The job is not divided.
  TG_HOST_DEVICE F64GemvJob job(const Problem& p, F64Sum* vectors, int weights,
                                const Number& factor) const {
    const bool along = operand.column_major();
    const auto term_count = static_cast<int>(p.size(terms));
    const auto sum_count = static_cast<int>(p.size(F64Layout::axis(out)));
    return {.data = data,
            .weights = weights >= 0 ? vectors + F64Layout::offset(p, weights) : nullptr,
            .out = vectors + F64Layout::offset(p, out),
            .line_stride = operand.leading_dimension() * size_of(operand.type),
            .batch_stride = operand.batch_stride * size_of(operand.type),
            .factor = factor,
            .length = along ? term_count : sum_count,
            .lines = along ? sum_count : term_count,
            .type = operand.type,
            .along = along,
            .indirect = operand.indirect,
            .conjugate = operand.conjugate,
            .skips_nan_weights = weights == F64Layout::kWeights};
  }
};

// What it takes to compare each line's checksum with the one predicted from the inputs.
struct F64Comparison {
  const F64Sum* product;
  const F64Sum* addends;
  const F64Sum* stored;
  ChecksumTolerance tolerance;
  double k;
  int64_t first_line = 0;  // For a slice, the index of its first line in the whole product.

  TG_HOST_DEVICE static F64Comparison of(const Problem& p, const ScanTask& task) {
    return {task.f64_sums + F64Layout::offset(p, F64Layout::kProduct),
            task.f64_sums + F64Layout::offset(p, F64Layout::kAddends),
            task.f64_sums + F64Layout::offset(p, F64Layout::kStored), task.tolerance,
            static_cast<double>(p.k)};
  }
};

inline constexpr int kF64GemvBlocksPerSm = 3;

// The arguments of the kernels in f64_kernels.cu.
struct F64StartParams {
  F64Sum* vectors;
  uint32_t rows;     // Those of one member of the batch.
  uint32_t weights;  // The elements of x, in all members.
  uint32_t sums;     // The elements of x, and those that follow it and must be zeros.
  uint32_t seed;
};

struct F64GemvParams {
  F64GemvJob job;
  uint32_t* largest;  // Receives the largest magnitude_bits() in the matrix, if it is set.
};

struct F64CompareParams {
  F64Comparison comparison;
  Number alpha;
  uint32_t lines;
  uint32_t seed;
  SmallRowSearch search;
  ScanState* state;
  SharedDeviceState* shared;
};

}  // namespace tg
