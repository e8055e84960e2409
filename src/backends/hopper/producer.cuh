// Filling the ring from global memory.
#pragma once

#include "backends/hopper/ring.cuh"

namespace tg::hopper {

// One operand's tile at one k-step.
struct Window {
  int batch;
  int first_line;
  int first_k;
};

// Copies this block's share of the tile to all `sharers`. TMA fills what lies outside with zeros.
template <int kRows>
__device__ void copy_tile(const Source& source, const Window& window, int sharers, int rank,
                          uint32_t tile, uint64_t* full) {
  const int share = sharers == 1 ? kRows : kRows / 2;
  const int first = sharers == 1 ? 0 : rank * share;
#pragma unroll 1
  for (int row = first; row < first + share; row += source.box_rows) {
    const int32_t at[3] = {source.k_major ? window.first_k : window.first_line + (row & ~63),
                           source.k_major ? window.first_line + row : window.first_k + (row & 63),
                           source.batched ? window.batch : 0};
    char* to = shared_pointer<char>(tile + row * kStepBytes);
    if (sharers == 1) {
      ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, to, &source.map, at, full);
    } else {
      constexpr uint16_t kBothBlocks = 0b11;
      ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, to, &source.map, at, full,
                                uint16_t{kBothBlocks});
    }
  }
}

// By one thread.
template <Tile kTile>
__device__ void produce_with_tma(const GemmParams& params, Ring<kTile> ring, int worker, int rank) {
  const Job& job = params.job;
  const int step_k = is_fp8(job.gemm.problem.a.type) ? kStepBytes : kStepBytes / 2;
  WorkList list(job.schedule, worker);
  for (Work work; list.next(work);) {
    const Corner corner = job.corner(work.tile, rank);
    for (int step = work.step_begin; step < work.step_end; ++step, ring.advance()) {
      uint64_t* full = shared_pointer<uint64_t>(ring.full());
      ring.wait_empty();
      ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, full,
                                     kTile.stage_bytes());
      copy_tile<kTile.inner>(params.inner, {corner.batch, corner.inner, step * step_k},
                             job.cluster.outer, rank, ring.inner(), full);
      copy_tile<kTile.outer>(params.outer, {corner.batch, corner.outer, step * step_k},
                             job.cluster.inner, rank, ring.outer(), full);
    }
  }
  if (job.cluster.size() == 1) return;
  // This block must outlive the other one's arrivals on its barriers.
  for (int stage = 0; stage < kTile.stages; ++stage, ring.advance()) ring.wait_empty();
}

// Writes what TMA would have, an element at a time. A warp takes a row.
template <typename Bits>
__device__ __forceinline__ void gather_tile(const void* data, const Operand& operand, bool k_major,
                                            int lines, int k, const Window& window, int rows,
                                            uint32_t tile) {
  constexpr int kRowLength = kStepBytes / sizeof(Bits);
  const Bits* base = static_cast<const Bits*>(data) + window.batch * operand.batch_stride;
  const int64_t ld = operand.leading_dimension();
#pragma unroll 1
  for (int row = threadIdx.x / 32; row < rows; row += 4) {
    const int strided = k_major ? window.first_line + row : window.first_k + (row & 63);
    const int first = k_major ? window.first_k : window.first_line + (row & ~63);
    const int length = strided < (k_major ? lines : k) ? (k_major ? k : lines) - first : 0;
#pragma unroll
    for (int i = 0; i < kRowLength / 32; ++i) {
      const int column = 32 * i + threadIdx.x % 32;
      const Bits value = column < length ? __ldg(base + strided * ld + first + column) : Bits{0};
      const int swizzled = (column * sizeof(Bits)) ^ (row % 8 * 16);
      *shared_pointer<Bits>(tile + row * kStepBytes + swizzled) = value;
    }
  }
}

// By the whole producer warpgroup, in a cluster of one.
template <typename Bits, Tile kTile>
__device__ void produce_by_gathering(const GemmParams& params, Ring<kTile> ring, int worker) {
  const Job& job = params.job;
  const auto& [problem, operands] = job.gemm;
  WorkList list(job.schedule, worker);
  for (Work work; list.next(work);) {
    const Corner corner = job.corner(work.tile, 0);
    for (int step = work.step_begin; step < work.step_end; ++step, ring.advance()) {
      const int first_k = step * (kStepBytes / sizeof(Bits));
      ring.wait_empty();
      gather_tile<Bits>(operands.a, problem.a, params.inner.k_major, problem.m, problem.k,
                        {corner.batch, corner.inner, first_k}, kTile.inner, ring.inner());
      gather_tile<Bits>(operands.b, problem.b, params.outer.k_major, problem.n, problem.k,
                        {corner.batch, corner.outer, first_k}, kTile.outer, ring.outer());
      // The tensor cores read through the asynchronous proxy.
      ptx::fence_proxy_async(ptx::space_shared);
      ptx::mbarrier_arrive(shared_pointer<uint64_t>(ring.full()));
    }
  }
}

}  // namespace tg::hopper
