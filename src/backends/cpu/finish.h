// Turns sums into elements of D, while they are still in the cache.
#pragma once

#include "backends/cpu/kernels.h"

namespace tg::cpu {

// The type of sums that are held as T.
template <typename T>
inline constexpr Type kTypeOf = sizeof(T) == sizeof(double) ? Type::f64 : Type::f32;

// A rectangle of one member of the batch.
struct Patch {
  int64_t batch;
  Range rows;
  Range cols;
};

// Whether anything but alpha and beta lies between the product and D.
inline bool has_epilogue(const Problem& p) {
  return p.bias.present() || p.scale_a.present() || p.scale_b.present() ||
         p.activation != Activation::none;
}

// `sums` is the patch of alpha A B, column-major, or null if there is no product. It may be D
// itself. This applies the scales, `beta` times C, the bias and the activation.
template <typename T>
void finish(const LineKernels<T>& kernels, const Gemm& gemm, const Patch& patch, const T* sums,
            int64_t stride, T beta);

// The same in two steps, between which `sums` hold all that comes before the activation.
template <typename T>
void finish_linear(const LineKernels<T>& kernels, const Gemm& gemm, const Patch& patch, T* sums,
                   int64_t stride, T beta);
template <typename T>
void finish_rest(const LineKernels<T>& kernels, const Gemm& gemm, const Patch& patch, const T* sums,
                 int64_t stride);

}  // namespace tg::cpu
