// One call on its way along the path.
#pragma once

#include <memory>

#include "core/finding.h"
#include "core/outline.h"
#include "platform/call_site.h"
#include "platform/labels.h"
#include "select/tuning.h"

namespace tg {

// A call's number, and how it is checked.
struct Admission {
  uint64_t number;
  CheckLevel level;
  Coverage otherwise = Coverage::checks_off;
};

// What a look at an intercepted call's sizes tells.
struct Glance {
  Outline problem;
  Algorithm algorithm;
  cuda::Stream stream = nullptr;
};

struct Call {
  const char* routine = "";  // A literal.
  Gemm gemm;
  Queue queue;
  int sm_count_target = 0;
  Algorithm algorithm;  // That the program asked its library for.
  bool routable = true;
  bool one_of_several = false;  // The library runs it with others, so it has no time of its own.
  const StandIn* native = nullptr;
  const void* caller = nullptr;        // The return address.
  std::optional<Admission> admission;  // If it got one at a glance.
};

// An operand that reaches past the end of its allocation.
struct Overrun {
  const char* operand = nullptr;  // Null if there is none.
  int64_t needed_bytes = 0;
  int64_t room_bytes = 0;
};

// What must outlive a call in order to report on it. The operands of a GPU call may be gone.
struct CallRecord {
  uint64_t number = 0;
  int64_t time_ns = 0;
  const char* routine = "";
  Gemm gemm;
  std::shared_ptr<const Plan> plan;
  Algorithm algorithm;
  const Gpu* gpu = nullptr;
  const void* caller = nullptr;
  Labels labels;
  PythonLine python;  // Of a GPU call. One on the host is still on the stack at its verdict.
  Overrun overrun;
};

}  // namespace tg
