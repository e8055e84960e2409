// How one launch of a strategy covers a problem whose D is column-major. Pure arithmetic.
#pragma once

#include "backends/hopper/strategy.h"

namespace tg::hopper {

inline bool a_is_k_major(const Problem& problem) { return !problem.a.column_major(); }
inline bool b_is_k_major(const Problem& problem) { return problem.b.column_major(); }

// Whether D can leave through a tensor map.
bool maps_d(const Problem& problem);

Form form_of(const Gemm& gemm);

// How a block fills and divides its shared memory.
struct BlockLayout {
  Source inner;
  Source outer;
  SharedLayout shared;
  int shared_bytes;
};

BlockLayout lay_out_block(const Problem& problem, const Strategy& strategy);

// The split is dropped where it has nothing to divide or no room for its partial tiles.
Schedule make_schedule(const Problem& problem, const Strategy& strategy, int sm_count,
                       size_t partial_bytes);

}  // namespace tg::hopper
