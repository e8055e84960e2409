// Counting the SMs that a kernel gets: each block stores the probe's epoch in its SM's slot.
#pragma once

#include <cstdint>

namespace tg {

struct SmMarks {
  static constexpr int kSlots = 256;

  uint32_t* slots = nullptr;  // Null if this launch is no probe.
  uint32_t epoch = 0;

#ifdef __CUDACC__
  __device__ void mark() const {
    uint32_t sm;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    if (slots != nullptr && sm < kSlots) slots[sm] = epoch;
  }
#endif
};

// From which the blocks of a kernel take their tiles. It starts as zeros, and the kernel leaves it
// so.
struct TileQueue {
  uint32_t next;
  uint32_t finished;
};

}  // namespace tg
