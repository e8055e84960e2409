// Making and judging a benchmark's data on the device, where it is too large to copy.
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
  const auto now = [] {
    int64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
  };
  for (const int64_t start = now(); now() - start < params.nanoseconds;) __nanosleep(1000);
}

}  // namespace tg::measure
