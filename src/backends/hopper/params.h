// What the host passes to the Hopper kernels.
#pragma once

#include "backends/hopper/schedule.h"
#include "backends/hopper/tiles.h"
#include "core/problem.h"

namespace tg::hopper {

// Blocks that run as one worker. Neighbours along one side need the same tile of the other side's
// operand, so each loads a share of it and multicasts.
struct Cluster {
  int outer = 1;
  int inner = 1;

  TG_HOST_DEVICE constexpr int size() const { return outer * inner; }
};

// Where one block's tile starts in D.
struct Corner {
  int batch;
  int outer;
  int inner;
};

// Everything but the operands' descriptors: all that the fix-up kernel needs.
struct Job {
  Gemm gemm;  // D is column-major.
  Tile tile;
  Cluster cluster;
  Schedule schedule;
  float* partials;    // [slot][block in the cluster][outer][inner]
  uint32_t* suspect;  // Null if nobody asked for a scan.
  bool plain;         // D is just A B.

  TG_HOST_DEVICE constexpr Corner corner(uint32_t tile_number, int rank) const {
    const TileIndex index = schedule.locate(tile_number);
    // A cluster has one row or one column of blocks.
    return {index.batch,
            (index.outer * cluster.outer + (cluster.outer > 1 ? rank : 0)) * tile.outer,
            (index.inner * cluster.inner + (cluster.inner > 1 ? rank : 0)) * tile.inner};
  }
  TG_HOST_DEVICE constexpr float* partial(int slot, int rank) const {
    return partials + (int64_t{slot} * cluster.size() + rank) * tile.outer * tile.inner;
  }
};

struct alignas(128) TensorMap {
  uint64_t opaque[16];
};

// An operand as the loader sees it. Its tile in shared memory is as many 128-byte rows as its side
// is long: one for each line if k is contiguous, and otherwise 64 k for each 64 lines in turn.
struct Source {
  TensorMap map;
  int box_rows;  // Rows that one copy fills.
  bool k_major;
  bool batched;
};

struct GemmParams {
  Source inner;  // A
  Source outer;  // B
  Job job;
  bool gather;  // Load with plain instructions: slow, but for any alignment and with no workspace.
};

inline constexpr int kFixupThreads = 256;
inline constexpr int kFixupElements = 4 * kFixupThreads;  // For each block.

// Blocks that cover the rows of one partial tile that lie inside D.
TG_HOST_DEVICE constexpr int fixup_blocks_per_tile(const Job& job) {
  const int64_t rows = job.gemm.problem.n < job.tile.outer ? job.gemm.problem.n : job.tile.outer;
  return ceil_div(static_cast<int>(rows) * job.tile.inner, kFixupElements);
}

inline constexpr int kRepackThreads = 256;
inline constexpr int kRepackWarpBytes = 2048;

// Copies lines that start anywhere to lines that start on 16 bytes. All in bytes.
struct RepackParams {
  const char* from;
  char* to;
  int64_t line_bytes;
  int64_t lines;  // In each batch.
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
