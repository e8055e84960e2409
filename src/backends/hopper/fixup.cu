// Adds up the partial tiles that Stream-K left, and applies the epilogue to them.
#include "backends/hopper/formula.cuh"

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

// `count` is 1 or 2. Returns whether what it stored is finite.
template <typename T>
__device__ bool store_pair(T* to, float2 values, int count) {
  struct alignas(2 * sizeof(T)) Pair {
    T x, y;
  } const pair{T(values.x), T(values.y)};
  if (count == 2 && reinterpret_cast<uintptr_t>(to) % sizeof pair == 0) {
    *reinterpret_cast<Pair*>(to) = pair;
  } else {
    to[0] = pair.x;
    if (count == 2) to[1] = pair.y;
  }
  return isfinite(static_cast<float>(pair.x)) && isfinite(static_cast<float>(pair.y));
}

__device__ void finish_pair(const Job& job, const Position& at, float2 sums) {
  const auto& [problem, operands] = job.gemm;
  const int count = at.row + 1 < problem.m ? 2 : 1;
  if (job.form != Form::plain) {
    sums = {finish_element(job.gemm, at, sums.x),
            finish_element(job.gemm, {at.batch, at.row + count - 1, at.col}, sums.y)};
  }
  const auto store = [&]<typename T>(T* d) {
    return store_pair(d + problem.d.index(at.batch, at.row, at.col), sums, count);
  };
  void* d = problem.d.base(operands.d, at.batch);
  const bool finite = problem.d.type == Type::bf16  ? store(static_cast<__nv_bfloat16*>(d))
                      : problem.d.type == Type::f16 ? store(static_cast<__half*>(d))
                                                    : store(static_cast<float*>(d));
  if (job.suspect != nullptr && !finite) *job.suspect = 1;
}

// In k order. Atomics would save this pass, but then arrival order would change the rounding.
template <int kInFlight>
__device__ __forceinline__ float4 add_parts(const float4* first, int64_t stride, int count) {
  float4 sum{};
#pragma unroll 1
  for (; count > 0; count -= kInFlight, first += kInFlight * stride) {
    float4 parts[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (i < count) parts[i] = __ldcg(first + i * stride);
    }
    // Or else ptxas saves registers by waiting for each load in turn.
    __syncwarp(__activemask());
#pragma unroll
    for (const float4& part : parts)
      sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
  }
  return sum;
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kFixupThreads, 4)
    truegemm_hopper_fixup(const __grid_constant__ Job job) {
  const Schedule& schedule = job.schedule;
  const uint32_t warp = (blockIdx.x * kFixupThreads + threadIdx.x) / 32;
  const uint32_t per_tile = fixup_warps_per_tile(job);
  const uint32_t pieces = job.tile.inner / 64;
  const int rank = warp / per_tile % job.cluster.size();
  const int split_tile = warp / per_tile / job.cluster.size();
  const int row_pair = warp % per_tile / pieces;
  const int column = warp % pieces * 64 + threadIdx.x % 32 * 2;
  const Assignment work =
      place(job, schedule.order.locate(schedule.whole_tiles + split_tile), rank);
  const Position at{work.batch, work.inner.begin + column,
                    work.outer.begin + row_pair / 8 * 16 + row_pair % 8};
  const int patch = split_tile / schedule.gang;
  const int first = schedule.share_of(patch * schedule.steps);
  const int last = schedule.share_of((patch + 1) * schedule.steps - 1);
  const auto* parts = reinterpret_cast<const float4*>(
                          job.partial(schedule.slot_of(first, split_tile), rank, row_pair / 8)) +
                      column / 8 * 32 + row_pair % 8 * 4 + threadIdx.x % 4;

  let_next_kernel_start();
  wait_for_previous_kernel();
  // A tile that one worker had to itself is already in D.
  if (split_tile >= schedule.split_tiles || first == last || at.row >= work.inner.end ||
      at.col >= work.outer.end) {
    return;
  }
  const float4 sums =
      add_parts<10>(parts, (job.partial(schedule.gang, 0, 0) - job.partials) / 4, last - first + 1);
  finish_pair(job, at, {sums.x, sums.y});
  if (at.col + 8 < work.outer.end)
    finish_pair(job, {at.batch, at.row, at.col + 8}, {sums.z, sums.w});
}

}  // namespace tg::hopper
