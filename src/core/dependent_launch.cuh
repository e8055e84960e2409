// For kernels that are launched with Grid::dependent_launch, and so may start before the previous
// kernel in their stream has ended.
#pragma once

#include <cstdint>

namespace tg {

// A kernel must call this before it touches global memory.
__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Does both of the above, and returns the thread's index in the grid.
__device__ inline uint32_t follow_previous_grid() {
  let_next_kernel_start();
  wait_for_previous_kernel();
  return blockIdx.x * blockDim.x + threadIdx.x;
}

}  // namespace tg
