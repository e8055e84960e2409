// The arguments that the host passes to the Hopper kernels.
#pragma once

#include "backends/hopper/schedule.h"
#include "backends/hopper/tiles.h"
#include "core/checksum_weights.h"
#include "core/problem.h"
#include "core/sm_marks.h"

namespace tg::hopper {

// The blocks that run as one worker, counted along each side of the tile. Neighbours along one side
// need the same tile of the other side's operand, so each loads a share and multicasts it.
struct Cluster {
  int outer = 1;
  int inner = 1;

  TG_HOST_DEVICE constexpr int size() const { return outer * inner; }
};

// Selects the code for a launch's epilogue. All forms but `general` need a 16-bit D.
enum class Form : uint8_t {
  plain,    // D is just A B.
  affine,   // D is A B times a scalar, plus a bias along m, with or without ReLU.
  gelu,     // The same, with GELU.
  with_c,   // Like `affine`, plus beta times an aligned C of D's type.
  general,  // Any epilogue. It is slower.
};

// The part of the arguments that the GEMM kernel and the fix-up kernel share.
struct Job {
  Gemm gemm;  // D is column-major.
  Tile tile;
  Cluster cluster;
  Schedule schedule;
  float* partials;    // [slot][block in the cluster][warp][8 columns][lane][4 accumulators]
  TileQueue* queue;   // If it is null, workers take their tickets round-robin.
  uint32_t* largest;  // Receives the result of the fused scan. It is null if no scan was requested.
  FusedChecksum checksum;
  Form form;

  TG_HOST_DEVICE constexpr int step_length() const {
    return is_fp8(gemm.problem.a.type) ? kStepBytes : kStepBytes / 2;
  }
  TG_HOST_DEVICE constexpr bool adds_c_from_ring(int slot) const {
    return form == Form::with_c && slot < 0;
  }
  TG_HOST_DEVICE constexpr int rows_in_box_of_c() const {
    return static_cast<int>(clamped<int64_t>(gemm.problem.n, 1, tile.outer));
  }
  TG_HOST_DEVICE constexpr float* partial(int slot, int rank, int warp) const {
    return partials +
           ((int64_t{slot} * cluster.size() + rank) * tile.outer + 16 * warp) * tile.inner;
  }
};

// A TMA descriptor. Its first two dimensions run along a line and across lines. The others are:
//   - for a strided operand, lines again (to move the origin to a group's start), and the batch;
//   - for an array of pointers, the low and the high part of a matrix's offset from anchor().
struct alignas(128) TensorMap {
  static constexpr uint64_t kLowUnit = 16;
  static constexpr uint64_t kHighUnit = uint64_t{1} << 34;

  // Returns the base address of the map for an array of pointers. Offsets from it wrap around. TMA
  // touches a map's first bytes whenever it fills in zeros, so they must be valid memory, and the
  // array itself is used for that.
  TG_HOST_DEVICE static uint64_t anchor(const void* pointers) {
    return reinterpret_cast<uint64_t>(pointers) / kLowUnit * kLowUnit;
  }

  uint64_t opaque[16];
};

// Describes how an input's tile is loaded. In shared memory, a tile has as many 128-byte rows as
// its side is long. If k is contiguous, each row holds one k-step of one row of A or column of B.
// Otherwise each row holds one k for 64 of those, and 64 such rows make up the k-step.
struct TileLoad {
  int rows;      // The rows that are loaded. Any later rows affect only results that are discarded.
  int box_rows;  // The rows that one TMA copy loads.
  bool k_major;
};

// Divides the sums of one input into tasks for single warps; see input_sums.cuh. The matrix is
// stored as `lines` lines of `length` adjacent elements.
struct SumJob {
  static constexpr int kWarps = 3;  // The idle warps of a block.

  // A warp loads this many elements of this many lines at a time.
  TG_HOST_DEVICE static constexpr int width(bool along) { return along ? 64 : 256; }
  TG_HOST_DEVICE static constexpr int height(bool along) { return along ? 16 : 4; }
  TG_HOST_DEVICE static constexpr int terms_in_step(bool along) {
    return along ? width(along) : height(along);
  }

  const void* data = nullptr;
  int64_t line_stride = 0;
  int length = 0;
  int lines = 0;
  bool along = false;  // Whether the sums run along the lines, or across them.
  int span = 0;        // The number of terms in a task.
  uint32_t tasks_over_length = 0;
  uint32_t tasks = 0;
  Sums weights;  // The vector. If it is null, the random vector x is used.
  Sums out;
  uint32_t* largest = nullptr;
};

// Says which tiles sum which k-steps of an input; see ring_sums.cuh.
struct RingSumJob {
  // So many of the tiles that load the same lines take the steps in turn. It is 0 if nothing is
  // summed.
  uint32_t tiles = 0;
  bool of_a = false;   // Whether the input is A or B.
  int outer_bits = 0;  // The logarithm of the tile's outer side.
  int k = 0;

  // Returns the first step that a tile sums, counted from its own first, or -1 if it sums none.
  TG_HOST_DEVICE constexpr int first_step(uint32_t first_column, uint32_t inner_index,
                                          int own_first_step) const {
    const uint32_t turn = of_a ? first_column >> outer_bits : inner_index;
    if (turn >= tiles) return -1;
    // Only the parts of a split tile pay for a division.
    if (own_first_step == 0) return static_cast<int>(turn);
    return static_cast<int>((turn + tiles - own_first_step % tiles) % tiles);
  }
};

struct GemmParams {
  TensorMap inner_map;  // A
  TensorMap outer_map;  // B
  TensorMap d_map;
  TensorMap c_map;  // For Form::with_c.
  TileLoad inner;
  TileLoad outer;
  SharedLayout shared;
  Job job;
  // If it has slots, the launch is a probe, and the grid is padded to the whole GPU.
  SmMarks marks;
  // Load without TMA. That is slow, but works at any alignment and needs no workspace.
  bool gather;
  bool maps_d;  // D is stored through d_map.
  // In a real program the kernel's code is in no cache, and fetching it while the loads saturate
  // memory costs the first tile several microseconds. So while the producer starts, the consumers
  // may rehearse: they multiply one stage of arbitrary data, and run the epilogue without storing.
  bool rehearses = false;
  // If `job.checksum` asks for the sums of both inputs, the idle warps do these two jobs. A single
  // input is summed from the ring.
  SumJob sums[2];
  RingSumJob ring_sums;
  // The caller's product, of which `job` may have only a copied panel.
  Gemm whole;
  bool takes_fingerprints = false;  // Beside the ring's sums.
};

inline constexpr int kFixupThreads = 256;

// Each warp of the fix-up handles 64 columns of one or more row pairs. A row pair is rows r and r +
// 8 of a partial tile, which one thread holds in wgmma's layout.
struct FixupParams {
  static constexpr int kMostRowPairs = 4;

  Job job;
  int row_pairs = 1;  // The row pairs for each warp: 1 or kMostRowPairs.

  // Only the rows that lie inside D get warps.
  TG_HOST_DEVICE constexpr int warps_per_tile() const {
    const auto rows = static_cast<int>(clamped<int64_t>(job.gemm.problem.n, 0, job.tile.outer));
    return ceil_div(rows / 16 * 8 + clamped(rows % 16, 0, 8), row_pairs) * (job.tile.inner / 64);
  }
  constexpr int blocks() const {
    return ceil_div(job.schedule.split_tiles * job.cluster.size() * warps_per_tile(),
                    kFixupThreads / 32);
  }
};

inline constexpr int kRepackThreads = 256;
inline constexpr int kRepackWarpBytes = 2048;

// Describes a copy from lines at any alignment to lines that start at multiples of 16 bytes. All
// strides are in bytes.
struct RepackParams {
  const char* from;
  char* to;
  int64_t line_bytes;
  int64_t lines;  // In each member of the batch.
  int64_t batches;
  int64_t from_line_stride;
  int64_t from_batch_stride;
  int64_t to_line_stride;

  TG_HOST_DEVICE constexpr int64_t warps_per_line() const {
    return ceil_div(line_bytes, int64_t{kRepackWarpBytes});
  }
  TG_HOST_DEVICE constexpr int64_t warps() const { return warps_per_line() * lines * batches; }
};

}  // namespace tg::hopper
