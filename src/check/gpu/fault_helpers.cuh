// Lets the blocks of a scan kernel help with a call whose f32 checksums have failed.
//
// One block learns of the failure, and calls for help. The others wait for the verdict only
// briefly, because a block that is still to come may need their SM. So any number of them may join,
// at any time. A BlockTaskQueue allows that, and ScanState::helpers counts them, so that the last
// to leave can publish the outcome.
#pragma once

#include "check/gpu/state.h"

namespace tg {

// A waiting block reads the verdict at most this often, which takes about 30 microseconds.
inline constexpr int kMostLooks = 100;

// While this bit of ScanState::helpers is clear, the count below it means nothing.
inline constexpr uint32_t kHelpIsWanted = 1U << 31;

// Every thread of one block calls it, after it has written what the fault handler needs.
__device__ inline void call_for_help(ScanState& state) {
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) atomicExch(&state.helpers, kHelpIsWanted + 1);
}

__device__ inline bool is_help_wanted(const ScanState& state) {
  return (*static_cast<const volatile uint32_t*>(&state.helpers) & kHelpIsWanted) != 0;
}

// One thread calls it. Returns false if the other blocks have already finished.
__device__ inline bool join_helpers(ScanState& state) {
  const bool joined = (atomicAdd(&state.helpers, 1) & kHelpIsWanted) != 0;
  __threadfence();
  return joined;
}

// Every thread of a helping block calls it. Returns whether this block is the last to finish, and
// so sees all that the others wrote.
__device__ inline bool leaves_helpers_last(ScanState& state) {
  __threadfence();
  __syncthreads();
  const bool last = threadIdx.x == 0 && atomicSub(&state.helpers, 1) == kHelpIsWanted + 1 &&
                    atomicCAS(&state.helpers, kHelpIsWanted, 0) == kHelpIsWanted;
  if (last) __threadfence();
  return __syncthreads_or(last) != 0;
}

}  // namespace tg
