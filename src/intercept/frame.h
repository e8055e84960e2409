// An intercepted call, as the preload library passes it to the runtime.
//
// On x86-64 and AArch64 Linux, integer and pointer arguments are passed in order in 8-byte words,
// floating-point arguments go in separate registers, and the caller pops the stack. So one function
// signature can receive and forward every routine bit for bit, whatever the width of its integers.
#pragma once

#include <cstdint>
#include <cstring>

extern "C" {

struct truegemm_frame {
  int symbol;          // The routine's index in kSymbols.
  bool returns_real;   // If so, `result` holds the bits of two floating-point registers.
  bool within_lapack;  // A LAPACK routine that we intercepted has made the call.
  void* function;      // The function that the program would have called without us.
  const void* caller;  // The return address.
  double reals[2];     // The floating-point arguments. A float is in the low half.
  uint64_t words[26];  // The integer and pointer arguments.
  uint64_t result[2];
};

// What truegemm_intercept_v1() tells the preload library to do.
enum {
  // Forward the call, and intercept those that it makes.
  TRUEGEMM_FORWARD = 0,
  // The call has run, and its return value is in the frame.
  TRUEGEMM_DONE = 1,
  // Forward the call, which has been counted. Calls that the library makes to itself meanwhile are
  // not intercepted.
  TRUEGEMM_FORWARD_AS_ONE_CALL = 2
};

int truegemm_intercept_v1(truegemm_frame* frame);

// Implements the preload library's truegemm_check_numerics_drain().
uint64_t truegemm_drain_for_preload_v1();
}

namespace tg {

// It is returned in the two registers that hold a real or a complex value.
struct RealResult {
  double first, second;
};

template <typename Result>
Result result_of(const truegemm_frame& frame) {
  Result result;
  std::memcpy(&result, frame.result, sizeof result);
  return result;
}

template <typename Result>
Result call_with_frame(const truegemm_frame& frame) {
  using W = uint64_t;
  using Function = Result (*)(double, double, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W,
                              W, W, W, W, W, W, W, W);
  const W* w = frame.words;
  return reinterpret_cast<Function>(frame.function)(
      frame.reals[0], frame.reals[1], w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9],
      w[10], w[11], w[12], w[13], w[14], w[15], w[16], w[17], w[18], w[19], w[20], w[21], w[22],
      w[23], w[24], w[25]);
}

inline void forward_frame(truegemm_frame& frame) {
  if (frame.returns_real) {
    const auto result = call_with_frame<RealResult>(frame);
    std::memcpy(frame.result, &result, sizeof result);
  } else {
    frame.result[0] = call_with_frame<uint64_t>(frame);
  }
}

}  // namespace tg
