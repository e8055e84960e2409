// The tile shapes, one kernel each.
//
// The kernels see D as column-major. A tile's *inner* side runs along m, where D is contiguous,
// and is wgmma's N; its *outer* side runs along n, 64 for each consumer warpgroup.
#pragma once

#include <array>
#include <string_view>

#include "core/portable.h"

namespace tg::hopper {

// A k-step is one 128-byte swizzled row: 64 elements, or 128 of FP8.
inline constexpr int kStepBytes = 128;
inline constexpr int kWarpgroup = 128;
inline constexpr int kSharedLimit = 227 * 1024;

struct Tile {
  int outer;
  int inner;
  int stages;
  int store_buffers;  // For each warp. With two, a 16-bit tile leaves without a wait.

  TG_HOST_DEVICE constexpr int consumers() const { return outer / 64; }
  TG_HOST_DEVICE constexpr int threads() const { return (consumers() + 1) * kWarpgroup; }
  TG_HOST_DEVICE constexpr int stage_bytes() const { return (outer + inner) * kStepBytes; }
  // The extra 16 bytes spread 8 rows over all banks, and leave room to shift a misaligned row.
  TG_HOST_DEVICE constexpr int store_pitch() const { return 2 * inner + 16; }
  TG_HOST_DEVICE constexpr int store_bytes_per_warp() const {
    return store_buffers * 8 * store_pitch();
  }
  TG_HOST_DEVICE constexpr int store_offset() const { return stages * stage_bytes(); }
  TG_HOST_DEVICE constexpr int barrier_offset() const {
    return store_offset() + 4 * consumers() * store_bytes_per_warp();
  }
  TG_HOST_DEVICE constexpr int shared_bytes() const { return barrier_offset() + 2 * stages * 8; }
  // FP8 without fast accumulation needs a second set of accumulators.
  TG_HOST_DEVICE constexpr bool can_promote() const { return inner <= 128; }
};

// outer, inner, stages, store buffers. Rows are only appended: they number the solutions.
#define TG_HOPPER_TILES(X) \
  X(128, 256, 4, 1)        \
  X(128, 192, 4, 2)        \
  X(128, 128, 6, 2)        \
  X(128, 64, 8, 2)         \
  X(64, 128, 8, 2)         \
  X(64, 64, 12, 2)         \
  X(128, 256, 3, 2)        \
  X(64, 64, 6, 2)

struct TileKernel {
  Tile tile;
  std::string_view name;
};

#define TG_ROW(outer, inner, stages, buffers) \
  TileKernel{{outer, inner, stages, buffers}, "truegemm_hopper_" #outer "x" #inner "x" #stages},
inline constexpr std::array kTileKernels = {TG_HOPPER_TILES(TG_ROW)};
#undef TG_ROW

}  // namespace tg::hopper
