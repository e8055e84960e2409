// The maximum over a warp's lanes.
#pragma once

#include <cstdint>

namespace tg {

// The whole warp calls it.
__device__ inline uint32_t warp_max(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(0xffffffff, value);
#else
  for (int distance = 16; distance > 0; distance /= 2)
    value = max(value, __shfl_xor_sync(0xffffffff, value, distance));
  return value;
#endif
}

}  // namespace tg
