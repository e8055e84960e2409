// The operations by which the threads of a step combine their results.
//
// The check's steps also compile for the host, where the unit tests run them in one thread.
#pragma once

#include <cstdint>
#include <cstring>

#include "core/portable.h"

#ifdef __CUDACC__
// A step is not inlined, so that the steps' registers and stack frames do not add up.
#define TG_STEP __device__ __noinline__
#else
#define TG_STEP
#endif

namespace tg::routines {

// Returns the earlier value.
template <typename T>
TG_DEVICE T add_to(T& total, T value) {
#ifdef __CUDACC__
  return atomicAdd(&total, value);
#else
  const T earlier = total;
  total += value;
  return earlier;
#endif
}

template <typename T>
TG_DEVICE void raise_to(T& largest, T value) {
  if (value <= largest) return;
#ifdef __CUDACC__
  atomicMax(&largest, value);
#else
  largest = value;
#endif
}

TG_DEVICE inline void set_bits(uint32_t& bits, uint32_t more) {
  if ((more & ~bits) == 0) return;
#ifdef __CUDACC__
  atomicOr(&bits, more);
#else
  bits |= more;
#endif
}

// Returns whether the counter was at `from`, and so has been advanced by this thread.
TG_DEVICE inline bool advance_from(uint32_t& counter, uint32_t from) {
#ifdef __CUDACC__
  return atomicCAS(&counter, from, from + 1) == from;
#else
  if (counter != from) return false;
  ++counter;
  return true;
#endif
}

// The bits of non-negative values compare as the values do, with a NaN above Inf.
TG_DEVICE inline unsigned long long bits_of(double value) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits << 1 >> 1;
}

TG_DEVICE inline double from_bits(unsigned long long bits) {
  double value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// If all lanes of a warp are about to add to one place, it first merges their values by
// merge(own, value of another lane). Returns whether this lane must add its value.
template <typename T, typename Merge>
TG_DEVICE bool merge_in_warp([[maybe_unused]] const void* place, [[maybe_unused]] T& value,
                             [[maybe_unused]] Merge merge) {
#ifdef __CUDACC__
  constexpr uint32_t kAll = 0xffffffff;
  if (__match_any_sync(__activemask(), reinterpret_cast<uintptr_t>(place)) != kAll) return true;
  for (int distance = 16; distance > 0; distance /= 2) {
    unsigned long long words[sizeof(T) / 8];
    memcpy(words, &value, sizeof words);
    for (unsigned long long& word : words) word = __shfl_xor_sync(kAll, word, distance);
    T other;
    memcpy(&other, words, sizeof words);
    merge(value, other);
  }
  return threadIdx.x % 32 == 0;
#else
  return true;
#endif
}

}  // namespace tg::routines
