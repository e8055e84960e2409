// Decides how the Hopper kernels run a problem. Pure: it needs no GPU and allocates nothing.
// Every problem here has D column-major.
#pragma once

#include "backends/backend.h"
#include "backends/hopper/geometry.h"
#include "backends/hopper/panels.h"

namespace tg::hopper {

// The workspace holds the queue, A's panel, B's panel and the partial tiles, in that order.
struct Design {
  static constexpr size_t kQueueBytes = 256;

  int solution = 0;
  int sm_count = 0;  // That its blocks are spread over.
  Panels panels;
  bool gather = false;  // TMA cannot read the operands.
  bool queued = false;
  size_t partial_bytes = 0;
  double predicted_ns = 0;

  size_t queue_bytes() const { return queued ? kQueueBytes : 0; }
  size_t workspace_bytes() const { return queue_bytes() + panels.bytes() + partial_bytes; }
};

// The design with the least predicted time. `sm_count` is what the GPU, the target and the hint
// leave.
Result<Design> design(const Problem& problem, const Limits& limits, int sm_count);

}  // namespace tg::hopper
