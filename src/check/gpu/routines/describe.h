// Turns a call of cuBLAS or cuSOLVER into the parameters of the kernel that checks it.
#pragma once

#include "check/gpu/routines/params.h"
#include "core/routine_call.h"

namespace tg::routines {

// How much of a call is checked, which decides the memory that it takes.
struct Extent {
  Range verified;       // If it is empty, the call is only scanned.
  bool copies = false;  // Whether the inputs that the call overwrites are copied.
};

class Description {
 public:
  // The call must not be empty, and must outlive this.
  explicit Description(const RoutineCall& call);

  // Returns the bytes of one member's copies.
  int64_t copy_bytes() const;
  int64_t bytes(const Extent& extent) const;
  // Returns the number of elements that the check reads, roughly.
  int64_t elements() const;

  // `memory` has bytes(extent) bytes. What has to do with the slot, sampling and repair is not set.
  Params params(const Extent& extent, char* memory, bool before) const;

 private:
  int64_t sums(int64_t members) const;

  const RoutineCall& call_;
  Params given_;
};

// Returns the words for a fault that the kernel has found.
FaultNames<std::string_view> names_of(const RoutineCall& call, const Fault& fault);

}  // namespace tg::routines
