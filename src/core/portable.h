// Small helpers that host and device code share.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define TG_HOST_DEVICE __host__ __device__
// For shared code that reads elements, which each side does in its own way.
#define TG_DEVICE __device__
#else
#define TG_HOST_DEVICE
#define TG_DEVICE
#endif

namespace tg {

template <typename T>
TG_HOST_DEVICE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
TG_HOST_DEVICE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

// By value, unlike std::clamp, so that a kernel keeps its arguments in registers.
template <typename T>
TG_HOST_DEVICE constexpr T clamped(T value, T least, T most) {
  if (value < least) return least;
  return value < most ? value : most;
}

inline constexpr int64_t kMiB = int64_t{1} << 20;

}  // namespace tg
