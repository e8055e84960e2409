// The persistent, warp-specialised GEMM: warpgroup 0 loads, and the others multiply and store.
#include "backends/hopper/epilogue.cuh"
#include "backends/hopper/mainloop.cuh"
#include "backends/hopper/producer.cuh"

namespace tg::hopper {
namespace {

// 3 warpgroups start with 168 registers each, and the widest tile needs more.
constexpr int kProducerRegisters = 40;
constexpr int kConsumerRegisters = 232;
static_assert((kProducerRegisters + 2 * kConsumerRegisters) * kWarpgroup <= 65536);

// Makes the barriers visible. Their own fence does the releasing; a releasing arrival here would
// cost a GPU-wide one.
__device__ void synchronise_cluster(const Cluster& cluster) {
  __syncthreads();
  if (cluster.size() == 1) return;
  ptx::barrier_cluster_arrive(ptx::sem_relaxed);
  ptx::barrier_cluster_wait();
}

template <Tile kTile>
__device__ __forceinline__ void produce(const GemmParams& params, Ring<kTile> ring, int worker,
                                        int rank) {
  if (params.gather) {
    is_fp8(params.job.gemm.problem.a.type) ? produce_by_gathering<uint8_t>(params, ring, worker)
                                           : produce_by_gathering<uint16_t>(params, ring, worker);
  } else if (threadIdx.x == 0) {
    produce_with_tma(params, ring, worker, rank);
  }
}

template <Tile kTile>
__device__ __forceinline__ void consume(const GemmParams& params, char* shared, int worker,
                                        int rank, int warp) {
  const Job& job = params.job;
  Ring<kTile> ring(shared);
  const Storer<kTile> storer(shared, warp);
  WorkList list(job.schedule, worker);
  for (Work work; list.next(work);) {
    Corner corner = job.corner(work.tile, rank);
    corner.outer += 16 * warp;
    const Epilogue<kTile> epilogue(job, corner);
    epilogue.prefetch_bias();
    // With no k-steps the host has made alpha 0, and the epilogue ignores the registers.
    Accumulators<kTile.inner> acc;
    const int steps = work.step_end - work.step_begin;
    if (steps > 0) run_mainloop(params, acc, ring, steps, warp / 4);
    if (corner.outer >= job.gemm.problem.n || corner.inner >= job.gemm.problem.m) continue;
    epilogue.finish(
        acc, storer,
        work.slot < 0 ? nullptr : job.partial(work.slot, rank) + 16 * warp * kTile.inner);
  }
  storer.drain();
}

template <Tile kTile>
__device__ __forceinline__ void gemm(const GemmParams& params) {
  static_assert(kTile.shared_bytes() <= kSharedLimit);
  // The swizzle repeats every 1024 bytes of shared address.
  extern __shared__ __align__(1024) char shared[];
  const Cluster cluster = params.job.cluster;
  const int worker = cluster.size() == 1 ? blockIdx.x : blockIdx.x / 2;
  const int rank = cluster.size() == 1 ? 0 : blockIdx.x % 2;
  if (threadIdx.x == 0) {
    if (!params.gather) {
      prefetch_tensor_map(&params.inner.map);
      prefetch_tensor_map(&params.outer.map);
    }
    Ring<kTile>(shared).initialise(params.gather ? kWarpgroup : 1, cluster.size());
  }
  synchronise_cluster(cluster);
  wait_for_previous_kernel();
  let_next_kernel_start();

  // The shuffle tells the compiler that no warp diverges here.
  const int warp = __shfl_sync(0xffffffff, threadIdx.x / 32, 0);
  if (warp < 4) {
    if constexpr (kTile.consumers() == 2) shrink_registers<kProducerRegisters>();
    produce(params, Ring<kTile>(shared), worker, rank);
  } else {
    if constexpr (kTile.consumers() == 2) grow_registers<kConsumerRegisters>();
    consume<kTile>(params, shared, worker, rank, warp - 4);
  }
}

}  // namespace

#define TG_KERNEL(outer, inner, stages, buffers)                                                \
  extern "C" __global__ void __launch_bounds__(                                                 \
      (outer / 64 + 1) * kWarpgroup, stages * (outer + inner) <= 768 && outer == 64 ? 2 : 1)    \
      truegemm_hopper_##outer##x##inner##x##stages(const __grid_constant__ GemmParams params) { \
    gemm<Tile{outer, inner, stages, buffers}>(params);                                          \
  }
TG_HOPPER_TILES(TG_KERNEL)

}  // namespace tg::hopper
