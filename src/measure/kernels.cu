// Making and judging a benchmark's data on the device, where it is too large to copy.
#include "core/clock.cuh"
#include "core/exact.cuh"
#include "measure/kernel_params.h"

namespace tg::measure {

extern "C" __global__ void truegemm_bench_fill(const FillParams params) {
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < params.count; i += threads) {
    store(params.type, params.data, i, params.value(i));
  }
}

extern "C" __global__ void truegemm_bench_sample(const __grid_constant__ SampleParams params) {
  const auto& [problem, operands] = params.gemm;
  const Position at = sample_position(params.gemm, blockIdx.x);
  const Sample sample{exact_element(params.gemm, at), number_at(problem.d, operands.d, at)};
  if (threadIdx.x == 0) params.samples[blockIdx.x] = sample;
}

// Holds a stream for a fixed time, while the host queues short launches behind it.
extern "C" __global__ void truegemm_bench_delay(const DelayParams params) {
  for (const int64_t start = now_ns(); now_ns() - start < params.nanoseconds;) __nanosleep(1000);
}

extern "C" __global__ void truegemm_bench_cotenant(const CotenantParams params) {
  if (threadIdx.x != 0) return;
  atomicAdd(&params.state->arrived, 1);
  const volatile int& leave = params.state->leave;
  for (const int64_t start = now_ns(); leave == 0 && now_ns() - start < params.nanoseconds;)
    __nanosleep(10'000);
}

}  // namespace tg::measure
