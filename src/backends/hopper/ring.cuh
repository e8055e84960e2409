// The stages in shared memory that pass from the producer to the consumers and back.
#pragma once

#include "backends/hopper/params.h"
#include "backends/hopper/ptx.cuh"

namespace tg::hopper {

// Each thread walks its own copy. A stage holds the outer operand's tile, then the inner's.
template <Tile kTile>
class Ring {
 public:
  __device__ explicit Ring(char* shared) : shared_(shared_address(shared)) {}

  // By one thread. A stage may be refilled once every consumer warp of the cluster has let go,
  // because a multicast writes into all of its blocks.
  __device__ void initialise(int producers, int cluster_size) const {
    for (int stage = 0; stage < kTile.stages; ++stage) {
      ptx::mbarrier_init(shared_pointer<uint64_t>(barrier(stage)),
                         static_cast<uint32_t>(producers));
      ptx::mbarrier_init(shared_pointer<uint64_t>(barrier(kTile.stages + stage)),
                         static_cast<uint32_t>(4 * kTile.consumers() * cluster_size));
    }
    ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
  }

  // Shared addresses, which are cheaper to carry through the main loop than pointers.
  __device__ uint32_t outer() const { return shared_ + stage_ * kTile.stage_bytes(); }
  __device__ uint32_t inner() const { return outer() + kTile.outer * kStepBytes; }
  __device__ uint32_t full() const { return barrier(stage_); }
  __device__ uint32_t empty() const { return barrier(kTile.stages + stage_); }

  __device__ void wait_full() const { wait_phase(full(), parity_); }
  // A fresh barrier counts as having left the odd phase, so the first lap does not wait.
  __device__ void wait_empty() const { wait_phase(empty(), parity_ ^ 1); }

  __device__ void advance() {
    if (++stage_ == kTile.stages) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }

 private:
  __device__ uint32_t barrier(int index) const {
    return shared_ + kTile.barrier_offset() + 8 * index;
  }

  uint32_t shared_;
  int stage_ = 0;
  uint32_t parity_ = 0;
};

// By a whole consumer warp: lane r tells block r.
__device__ inline void release(uint32_t empty, int cluster_size) {
  const int lane = threadIdx.x % 32;
  if (lane < cluster_size) arrive_in_block(empty, lane);
}

}  // namespace tg::hopper
