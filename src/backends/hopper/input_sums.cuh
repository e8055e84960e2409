// The checksums of the inputs, which the producer's three idle warps take while the tiles are
// multiplied: first x A, and then (x A) B.
//
// They read A and B from global memory, whose bandwidth a large product leaves idle. Reading the
// ring would save that traffic, but would hold up its stages, and could not show a wrong load.
//
// The warps take numbered tasks from a counter. Those of B wait until those of A are done, which
// have lower numbers and so belong to warps that are running. No warp waits for a block that may
// not be resident.
#pragma once

#include "backends/hopper/sum_task.cuh"
#include "core/fingerprints.cuh"

namespace tg::hopper {

// A whole warp calls it. It adds the tasks of A that it has done to the count, and waits for the
// rest. After a minute or so it ends the kernel, in the way of wait_phase().
__device__ inline void wait_for_sums_of_a(InputSumsState& state, uint32_t own, uint32_t all) {
  if (own > 0) {
    __threadfence();
    __syncwarp();
    if (threadIdx.x % 32 == 0) atomicAdd(&state.done_with_a, own);
  }
#pragma unroll 1
  for (uint32_t tries = 0; *static_cast<volatile uint32_t*>(&state.done_with_a) < all; ++tries) {
    if (tries > 1 << 26) asm volatile("st.global.u32 [%0], %1;" ::"l"(uint64_t{0}), "r"(tries));
    __nanosleep(400);
  }
  __threadfence();
  __syncwarp();
}

// If the consumers take the sums, each of the idle warps calls this with its index.
__device__ __forceinline__ void take_own_fingerprints(const GemmParams& params, int warp) {
  const Job& job = params.job;
  const uint32_t blocks = job.schedule.workers * job.cluster.size();
  wait_for_previous_kernel();
#pragma unroll 1
  for (uint32_t task = warp * blocks + blockIdx.x; task < kFingerprintTasks;
       task += SumJob::kWarps * blocks)
    take_fingerprints(params.whole, *job.checksum.inputs.state, task);
}

// Each of the idle warps calls it.
__device__ __forceinline__ void sum_inputs(const GemmParams& params) {
  const Gemm& gemm = params.job.gemm;
  InputSumsState& state = *params.job.checksum.inputs.state;
  const auto take_task = [&]() -> uint32_t {
    return uniform(threadIdx.x % 32 == 0 ? atomicAdd(&state.taken, 1) : 0);
  };
  wait_for_previous_kernel();
  uint32_t task = take_task();
#pragma unroll 1
  for (; task < kFingerprintTasks; task = take_task()) take_fingerprints(gemm, state, task);

  const uint32_t seed = params.job.checksum.seed.now();
  uint32_t first = kFingerprintTasks;
#pragma unroll 1
  for (int matrix = 0; matrix < 2; ++matrix) {
    const SumJob& job = params.sums[matrix];
    uint32_t done = 0;
    float largest = 0;
#pragma unroll 1
    for (; task < first + job.tasks; task = take_task(), ++done) {
      const auto run = [&]<typename T>(T) {
        if (matrix == 0) {
          return job.along ? SumTask<T, true, false>(job, task - first).run(seed)
                           : SumTask<T, false, false>(job, task - first).run(seed);
        }
        return job.along ? SumTask<T, true, true>(job, task - first).run(seed)
                         : SumTask<T, false, true>(job, task - first).run(seed);
      };
      largest =
          larger(largest, gemm.problem.a.type == Type::bf16 ? run(__nv_bfloat16{}) : run(__half{}));
      __syncwarp();
    }
    if (done > 0) update_largest(job.largest, largest, kAllLanes);
    first += job.tasks;
    if (matrix == 0) wait_for_sums_of_a(state, done, job.tasks);
  }
}

}  // namespace tg::hopper
