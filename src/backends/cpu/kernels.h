// The part of the CPU backend that is compiled for each instruction set. T is the type of the sums,
// float or double. Strides count elements, nothing needs alignment, and nothing outside the stated
// sizes is touched unless that is said.
#pragma once

#include <cstdint>

#include "core/problem.h"
#include "platform/cpu.h"

namespace tg::cpu {

// D = alpha A B + beta C, with C and D column-major. C is not read if beta is 0, and may be D.
template <typename T>
struct Block {
  int64_t m, n, k;
  // A is in strips of `vectors` vectors of rows. Its last vector is read whole.
  const T* a;
  int64_t a_strip_stride;
  int64_t a_term_stride;
  const T* b;
  int64_t b_term_stride;
  int64_t b_col_stride;
  const T* c;
  int64_t c_stride;
  T* d;
  int64_t d_stride;
  T alpha, beta;
  int vectors;
  // How far beyond each element to prefetch, or 0 if the operand is in the cache.
  int64_t a_ahead;
  int64_t b_ahead;
};

// A matrix that is contiguous along one axis.
template <typename T>
struct View {
  const T* data;
  int64_t rows, cols;
  int64_t row_stride, col_stride;
};

template <typename T>
struct MultiplyKernels {
  int lanes;
  int most_vectors;
  // In registers beside a strip of that many vectors.
  int (*columns_for)(int vectors);
  // Sums each element in the order of k, so its bits do not depend on its place in the block.
  void (*multiply)(const Block<T>&);
  // For an A and a B that are both contiguous along k: a_strip_stride is between A's rows.
  void (*dot)(const Block<T>&);
  // To column-major strips of `height` rows, a multiple of the lanes, each `strip_stride` after the
  // last. The last vector of rows is filled up with zeros.
  void (*pack)(const View<T>& from, int64_t height, int64_t strip_stride, T* to);
};

// For lines of sums, whose memory reaches to a multiple of 64 bytes.
template <typename T>
struct LineKernels {
  void (*widen)(Type type, const void* from, int64_t stride, int64_t count, T* to);
  void (*narrow)(const T* from, int64_t count, Type type, void* to, int64_t stride);
  void (*multiply)(T* line, const T* factors, int64_t count);
  void (*add)(T* line, T factor, const T* addends, int64_t count);
  void (*activate)(T* line, Activation activation, int64_t count);
};

template <typename T>
const MultiplyKernels<T>& multiply_kernels(Isa isa);

template <typename T>
const LineKernels<T>& line_kernels(Isa isa);

// What each instruction set's objects define.
template <template <typename> typename Kernels>
struct BothTypes {
  Kernels<float> f32;
  Kernels<double> f64;
};

}  // namespace tg::cpu
