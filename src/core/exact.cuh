// The reference on the device: a warp computes one element of D in twice the precision of f64.
#pragma once

#include "core/four.cuh"

namespace tg {

inline constexpr unsigned kWholeWarp = 0xffffffff;

__device__ inline double warp_sum(double value) {
  for (int distance = 16; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kWholeWarp, value, distance);
  }
  return value;
}

__device__ inline uint32_t warp_or(uint32_t bits) {
  for (int distance = 16; distance > 0; distance /= 2) {
    bits |= __shfl_xor_sync(kWholeWarp, bits, distance);
  }
  return bits;
}

// A sum that keeps the error of each rounding in a second double. It uses intrinsics, because the
// compiler never fuses or reorders them.
class CompensatedSum {
 public:
  __device__ void add_product(double x, double y) {
    const double product = __dmul_rn(x, y);
    add(product, __fma_rn(x, y, -product));
  }

  // Returns the total over the warp's lanes, in every lane.
  __device__ double of_warp() {
    for (int distance = 16; distance > 0; distance /= 2) {
      add(__shfl_xor_sync(kWholeWarp, high_, distance),
          __shfl_xor_sync(kWholeWarp, low_, distance));
    }
    return __shfl_sync(kWholeWarp, isfinite(high_) ? high_ + low_ : high_, 0);
  }

 private:
  __device__ void add(double high, double low) {
    const double sum = __dadd_rn(high_, high);
    const double taken = __dsub_rn(sum, high_);
    low_ += low + __dadd_rn(__dsub_rn(high_, __dsub_rn(sum, taken)), __dsub_rn(high, taken));
    high_ = sum;
  }

  double high_ = 0;
  double low_ = 0;
};

// Calls visit(a, b) for this lane's terms. All lanes make the same number of calls, so a lane gets
// zeros once it is past the last term.
template <typename Visit>
__device__ void for_each_term(const Gemm& gemm, const Position& at, Visit visit) {
  const auto& [p, operands] = gemm;
  const Range terms = terms_of(gemm, at.batch);
  for (int64_t first = terms.begin; first < terms.end; first += 4 * 32) {
    const int64_t l = first + threadIdx.x % 32;
    const int64_t room = terms.end - l;
    Four a = load_four(p.a, operands.a, {at.batch, at.row, l}, 0, 32, room);
    Four b = load_four(p.b, operands.b, {at.batch, l, at.col}, 32, 0, room);
    if (p.extras.block_scaled()) {
      a = scale_four(a, block_scales_of(gemm, Axis::m), at.row, l, 0, 32, room);
      b = scale_four(b, block_scales_of(gemm, Axis::n), at.col, l, 0, 32, room);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) visit(a.at[i], b.at[i]);
  }
}

// Does the same for whole matrices of the real type T. It has more loads in flight, and is several
// times as fast.
template <typename T, typename Visit>
__device__ __forceinline__ void for_each_plain_term(const Gemm& gemm, const Position& at,
                                                    Visit visit) {
  constexpr int kLoads = 8;
  const auto& [p, operands] = gemm;
  const Range terms = terms_of(gemm, at.batch);
  const int64_t first = terms.begin + threadIdx.x % 32;
  const T* a =
      static_cast<const T*>(p.a.base(operands.a, at.batch)) + p.a.index(at.batch, at.row, first);
  const T* b =
      static_cast<const T*>(p.b.base(operands.b, at.batch)) + p.b.index(at.batch, first, at.col);
  const int64_t a_step = 32 * p.a.col_stride;
  const int64_t b_step = 32 * p.b.row_stride;
#pragma unroll 1
  for (int64_t left = terms.size(); left > 0; left -= 32 * kLoads) {
    T of_a[kLoads];
    T of_b[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i, a += a_step, b += b_step) {
      const bool inside = 32 * i + threadIdx.x % 32 < left;
      of_a[i] = inside ? *a : T();
      of_b[i] = inside ? *b : T();
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i)
      visit(Number{static_cast<float>(of_a[i])}, Number{static_cast<float>(of_b[i])});
  }
}

// T is the type of A and B for for_each_plain_term(), or void for any product.
template <typename T>
__device__ __noinline__ ExactElement exact_element_of(const Gemm& gemm, const Position& at) {
  const bool complex = std::is_void_v<T> && is_complex(gemm.problem.a.type);
  const bool narrow_reduction = gemm.problem.narrow_reduction;
  Product<double> product;
  CompensatedSum re;
  CompensatedSum im;
  double running = 0;
  double peak = 0;
  const auto add = [&](const Number& a, const Number& b) {
    re.add_product(a.re, b.re);
    if (complex) {
      re.add_product(-a.im, b.im);
      im.add_product(a.re, b.im);
      im.add_product(a.im, b.re);
    }
    product.add_sizes(a, b);
    if (narrow_reduction) {
      running += a.re * b.re;
      peak = fmax(peak, fabs(warp_sum(running)));
    }
  };
  if constexpr (std::is_void_v<T>) {
    for_each_term(gemm, at, add);
  } else {
    for_each_plain_term<T>(gemm, at, add);
  }
  ExactElement exact = complete(gemm, at,
                                Product<double>{{re.of_warp(), complex ? im.of_warp() : 0},
                                                warp_sum(product.products),
                                                warp_sum(product.inputs)});
  if (narrow_reduction) exact.peak = peak;
  return exact;
}

// Every lane of a warp calls it with the same arguments, and gets the same answer.
__device__ inline ExactElement exact_element(const Gemm& gemm, const Position& at) {
  const Problem& p = gemm.problem;
  const bool is_plain = p.a.type == p.b.type && p.a.fill == Fill::full && p.b.fill == Fill::full &&
                        !p.extras.block_scaled();
  switch (is_plain ? p.a.type : Type::none) {
    case Type::bf16:
      return exact_element_of<__nv_bfloat16>(gemm, at);
    case Type::f16:
      return exact_element_of<__half>(gemm, at);
    case Type::f32:
      return exact_element_of<float>(gemm, at);
    case Type::e4m3:
      return exact_element_of<__nv_fp8_e4m3>(gemm, at);
    default:
      return exact_element_of<void>(gemm, at);
  }
}

// Returns the statistics of the sum of one part of A times one part of B, where part 0 is real and
// 1 is imaginary. A whole warp calls it, as for exact_element().
__device__ __noinline__ inline RunningSum running_sum_of(const Gemm& gemm, const Position& at,
                                                         int a_part, int b_part) {
  RunningSum sum;
  double running = 0;
  for_each_term(gemm, at, [&](const Number& a, const Number& b) {
    const double term = a.part(a_part) * b.part(b_part);
    running += term;
    sum.squares += term * term;
    sum.strided_peaks = fmax(sum.strided_peaks, fabs(running));
    sum.peak = fmax(sum.peak, fabs(warp_sum(running)));
  });
  return {warp_sum(sum.squares), sum.peak, warp_sum(sum.strided_peaks)};
}

}  // namespace tg
