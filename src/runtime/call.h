// One call on its way along the path.
#pragma once

#include <memory>

#include "core/finding.h"
#include "select/tuning.h"

namespace tg {

struct Call {
  const char* routine = "";  // A literal.
  Gemm gemm;
  Queue queue;
  int sm_count_target = 0;
  Algorithm algorithm;  // That the program asked its library for.
  bool routable = true;
  const StandIn* native = nullptr;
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
};

}  // namespace tg
