// Decides how the Hopper kernels run a problem. Pure: it needs no GPU and allocates nothing.
// Every problem here has D column-major.
#pragma once

#include "backends/backend.h"
#include "backends/hopper/params.h"

namespace tg::hopper {

// What becomes of the tiles that do not fill a last wave.
enum class Split : uint8_t {
  none,    // They are computed whole.
  even,    // Each is cut into the same number of parts, so neighbours read k in step.
  stream,  // Their k-steps are spread over all workers.
};

inline constexpr std::array<Cluster, 3> kClusters = {{{1, 1}, {2, 1}, {1, 2}}};
inline constexpr int kSplits = 3;
inline constexpr int kSolutions = kTileKernels.size() * kClusters.size() * kSplits;

struct Strategy {
  int kernel = 0;  // In kTileKernels.
  Cluster cluster;
  Split split = Split::none;

  const Tile& tile() const { return kTileKernels[kernel].tile; }
};

Strategy strategy_of(int solution);

// Misaligned operands are copied to the workspace, as much of the problem at a time as fits.
struct Panels {
  int64_t m = 0;
  int64_t n = 0;
  int64_t batch = 0;
  size_t a_bytes = 0;  // 0 if it is read in place.
  size_t b_bytes = 0;
};

struct Design {
  int solution = 0;
  Panels panels;
  bool gather = false;  // Misaligned, with no room to repack.
  size_t partial_bytes = 0;
  double predicted_ns = 0;

  size_t workspace_bytes() const { return panels.a_bytes + panels.b_bytes + partial_bytes; }
};

// Why the kernels cannot run the problem, if so.
Status supported(const Problem& problem);

// The design with the least predicted time. Of `limits` it ignores the GPU and the SM target.
Result<Design> design(const Problem& problem, const Limits& limits, int sm_count);

// The split is dropped where it has nothing to divide or no room for its partial tiles.
Schedule make_schedule(const Problem& problem, const Strategy& strategy, int sm_count,
                       size_t partial_bytes);

// An operand of `rows` x `cols` as it lies in the workspace once repacked.
Operand packed(const Operand& operand, int64_t rows, int64_t cols);

inline bool a_is_k_major(const Problem& problem) { return !problem.a.column_major(); }
inline bool b_is_k_major(const Problem& problem) { return problem.b.column_major(); }

}  // namespace tg::hopper
