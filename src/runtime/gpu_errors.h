// An error in a kernel surfaces at some later CUDA call, and ends its context. This tells the user
// which multiplies it may have been in.
#pragma once

#include <atomic>
#include <span>

#include "runtime/call.h"

namespace tg {

// To be asked before the call: afterwards the driver may answer nothing but the error.
Overrun find_overrun(const Gemm& gemm);

class GpuErrors {
 public:
  // For the current context, which is `gpu`'s.
  explicit GpuErrors(const Gpu& gpu);

  // Returns the context's error the first time that it finds one, and otherwise 0. It never waits.
  // A context that the program created is asked only from a thread on which it is current.
  cuda::Error poll();

 private:
  const Gpu& gpu_;
  cuda::Stream stream_ = nullptr;  // Idle, and so asked only for the error.
  std::atomic<bool> failed_ = false;
};

std::string in_flight_text(cuda::Error error, std::span<const CallRecord> calls);

}  // namespace tg
