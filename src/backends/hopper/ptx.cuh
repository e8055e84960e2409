// The Hopper instructions that cuda::ptx lacks, or has only in a costlier form.
#pragma once

#include <cstdint>
#include <cuda/ptx>

namespace tg::hopper {

namespace ptx = ::cuda::ptx;

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

template <typename T>
__device__ T* shared_pointer(uint32_t address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

// A kernel launched with Grid::overlap may touch global memory only after this.
__device__ inline void wait_for_previous_kernel() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
}

__device__ inline void let_next_kernel_start() {
  asm volatile("griddepcontrol.launch_dependents;");
}

// Waits for the barrier to leave the phase of this parity. A lost arrival would hang the GPU, so
// after 2^26 tries, which is seconds at least, it ends the kernel with a store to address 0. A trap
// would be plainer, but ptxas then ignores setmaxnreg when it allocates registers.
__device__ inline void wait_phase(uint32_t barrier, uint32_t parity) {
  asm volatile(
      "{\n"
      ".reg .pred ready, late;\n"
      ".reg .u32 tries;\n"
      "mov.u32 tries, 0;\n"
      "AGAIN:\n"
      "setp.gt.u32 late, tries, 0x4000000;\n"
      "@late st.global.u32 [%2], tries;\n"
      "add.u32 tries, tries, 1;\n"
      "mbarrier.try_wait.parity.shared::cta.b64 ready, [%0], %1;\n"
      "@!ready bra AGAIN;\n"
      "}" ::"r"(barrier),
      "r"(parity), "l"(uint64_t{0})
      : "memory");
}

// Arrives on the same barrier in another block of the cluster. It publishes no data, so it can do
// without the cluster-wide release that cuda::ptx would add.
__device__ inline void arrive_in_block(uint32_t barrier, uint32_t rank) {
  asm volatile(
      "{\n"
      ".reg .u32 remote;\n"
      "mapa.shared::cluster.u32 remote, %0, %1;\n"
      "mbarrier.arrive.shared::cluster.b64 _, [remote];\n"
      "}" ::"r"(barrier),
      "r"(rank)
      : "memory");
}

__device__ inline void prefetch_tensor_map(const void* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

__device__ inline void prefetch(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

template <int kCount>
__device__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
__device__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

__device__ inline float fast_tanh(float x) {
  float y;
  asm("tanh.approx.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

}  // namespace tg::hopper
