// Adds up the partial tiles that Stream-K left, and applies the epilogue to them.
#include "backends/hopper/epilogue.cuh"

namespace tg::hopper {
namespace {

__device__ float finish_element(const Gemm& gemm, const Position& at, float sum) {
  const auto& [problem, operands] = gemm;
  const float beta = value_of<float>(operands.beta, Type::f32);
  const bool reads_product = value_of<float>(operands.alpha, Type::f32) != 0;
  float value = reads_product ? sum * product_scale<float>(gemm, at) : 0;
  if (beta != 0) value += beta * load_as<float>(problem.c, operands.c, at);
  if (problem.bias.present()) value += load_as<float>(problem.bias, operands.bias, at);
  if (problem.activation == Activation::relu) return relu(value);
  return problem.activation == Activation::gelu ? gelu(value) : value;
}

// Returns the value as stored.
template <typename T>
__device__ float store_element(void* d, int64_t index, float value) {
  return static_cast<float>(static_cast<T*>(d)[index] = T(value));
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kFixupThreads)
    truegemm_hopper_fixup(const __grid_constant__ Job job) {
  const Schedule& schedule = job.schedule;
  const auto& [problem, operands] = job.gemm;
  const int per_tile = fixup_blocks_per_tile(job);
  const int rank = blockIdx.x / per_tile % job.cluster.size();
  const int split_tile = blockIdx.x / per_tile / job.cluster.size();
  const int offset = blockIdx.x % per_tile * kFixupElements + 4 * threadIdx.x;
  const Corner corner = job.corner(schedule.whole_tiles() + split_tile, rank);
  const int row = offset / job.tile.inner;
  Position at{corner.batch, corner.inner + offset % job.tile.inner, corner.outer + row};
  const int first = schedule.worker_of(split_tile * schedule.steps);
  const int last = schedule.worker_of((split_tile + 1) * schedule.steps - 1);

  wait_for_previous_kernel();
  let_next_kernel_start();
  // A tile that one worker had to itself is already in D.
  if (first == last || row >= job.tile.outer || at.row >= problem.m || at.col >= problem.n) return;

  // In k order. Atomics would save this pass, but then arrival order would change the rounding.
  float sums[4] = {};
#pragma unroll 8
  for (int worker = first; worker <= last; ++worker) {
    const float4 part = __ldcg(reinterpret_cast<const float4*>(
        job.partial(Schedule::slot_of(worker, split_tile), rank) + offset));
    sums[0] += part.x;
    sums[1] += part.y;
    sums[2] += part.z;
    sums[3] += part.w;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (at.row + i < problem.m)
      sums[i] = finish_element(job.gemm, {at.batch, at.row + i, at.col}, sums[i]);
  }
  const int64_t index = problem.d.index(at.batch, at.row, at.col);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (at.row + i >= problem.m) break;
    const float stored =
        problem.d.type == Type::bf16  ? store_element<__nv_bfloat16>(operands.d, index + i, sums[i])
        : problem.d.type == Type::f16 ? store_element<__half>(operands.d, index + i, sums[i])
                                      : store_element<float>(operands.d, index + i, sums[i]);
    if (job.suspect != nullptr && !isfinite(stored)) *job.suspect = 1;
  }
}

}  // namespace tg::hopper
