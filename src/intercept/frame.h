// An intercepted call, as it crosses from the preload library to the runtime.
//
// On x86-64 and AArch64 Linux, integers and pointers travel in 8-byte words in their own order, and
// floating-point values in registers apart; the caller cleans up. So one signature can receive and
// forward every routine, whatever its integer width, bit for bit.
#pragma once

#include <cstdint>

extern "C" {

struct truegemm_frame {
  int symbol;          // In kSymbols.
  void* function;      // What the program would have called.
  const void* caller;  // The return address.
  double reals[2];     // A float is in the low half.
  uint64_t words[24];
  uint64_t result;
};

enum {
  // With nothing of ours in progress: a BLAS answers an illegal argument with xerbla, which may
  // never return.
  TRUEGEMM_FORWARD = 0,
  TRUEGEMM_DONE = 1,
  // It is legal and counted, so the calls that the library makes of itself are not.
  TRUEGEMM_FORWARD_AS_ONE_CALL = 2
};

int truegemm_intercept_v1(truegemm_frame* frame);

// Behind the preload library's truegemm_check_numerics_drain().
uint64_t truegemm_drain_for_preload_v1();
}

namespace tg {

inline void forward_frame(truegemm_frame& frame) {
  using W = uint64_t;
  using Function =
      W (*)(double, double, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W);
  const W* w = frame.words;
  frame.result = reinterpret_cast<Function>(frame.function)(
      frame.reals[0], frame.reals[1], w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9],
      w[10], w[11], w[12], w[13], w[14], w[15], w[16], w[17], w[18], w[19], w[20], w[21], w[22],
      w[23]);
}

}  // namespace tg
