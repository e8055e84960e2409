// One element of D in f64, computed by a warp: the oracle on the device.
#pragma once

#include "core/activation.h"
#include "core/element.cuh"
#include "core/scan_layout.h"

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

// Every lane calls it with the same arguments, and gets the same answer.
__device__ inline ExactElement exact_element(const Gemm& gemm, const Position& at, Taints& taints) {
  const auto& [problem, operands] = gemm;
  ExactElement exact;
  taints = {};
  const double alpha = value_of<double>(operands.alpha, problem.scalar_type);
  const double beta = value_of<double>(operands.beta, problem.scalar_type);
  if (alpha != 0 && problem.k > 0) {
    const Range terms = gemm.range(Axis::k, at.batch);
    double peak = 0;
    for (int64_t first = terms.begin; first < terms.end; first += 32) {
      const int64_t l = first + threadIdx.x % 32;
      const double a =
          l < terms.end ? load_as<double>(problem.a, operands.a, {at.batch, at.row, l}) : 0;
      const double b =
          l < terms.end ? load_as<double>(problem.b, operands.b, {at.batch, l, at.col}) : 0;
      exact.value += a * b;
      exact.products += fabs(a * b);
      exact.inputs += fabs(a) + fabs(b);
      taints.a |= taint_of(a);
      taints.b |= taint_of(b);
      if (problem.narrow_reduction) peak = fmax(peak, fabs(warp_sum(exact.value)));
    }
    const auto scale = product_scale<double>(gemm, at);
    // Adding 0 turns -0 into 0, as on the host.
    exact = {scale * warp_sum(exact.value) + 0,
             warp_sum(exact.products),
             warp_sum(exact.inputs),
             fabs(scale),
             0,
             peak};
    taints = {warp_or(taints.a), warp_or(taints.b)};
  }
  taints.scale = taint_of(exact.scale) | taint_of(alpha) | taint_of(beta);
  if (beta != 0 && operands.c != nullptr) {
    const auto c = load_as<double>(problem.c, operands.c, at);
    exact.value += beta * c;
    exact.addends += fabs(beta * c);
    taints.c = taint_of(c);
  }
  if (problem.bias.present()) {
    const auto bias = load_as<double>(problem.bias, operands.bias, at);
    exact.value += bias;
    exact.addends += fabs(bias);
    taints.bias = taint_of(bias);
  }
  exact.value = activate(problem.activation, exact.value);
  return exact;
}

}  // namespace tg
