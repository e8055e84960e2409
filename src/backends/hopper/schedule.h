// Which block computes what. Plain arithmetic, shared by the kernels, the planner and the tests.
//
// A *worker* is a cluster of blocks, and here a *tile* is what one cluster covers. The leading
// tiles are dealt out whole, round-robin. The last `split_tiles` are laid end to end as one run of
// k-steps, which the first `split_workers` share evenly: that is Stream-K, and split-K when the
// workers are a multiple of the tiles.
//
// A worker that computes part of a tile leaves it in a workspace slot, and a second kernel adds a
// tile's slots in k order. So no block waits for another, and the bits do not depend on timing.
#pragma once

#include <cstdint>

#include "core/portable.h"

namespace tg::hopper {

struct Work {
  uint32_t tile;
  int step_begin;
  int step_end;
  int slot;  // -1 for a whole tile.
};

struct TileIndex {
  int batch;
  int outer;
  int inner;
};

struct Schedule {
  uint32_t batches = 0;
  uint32_t tiles_outer = 0;
  uint32_t tiles_inner = 0;
  uint32_t band = 1;  // Width, in inner tiles, of the strips that the order walks.
  int steps = 0;      // k-steps in a tile.
  int workers = 0;
  int split_tiles = 0;
  int split_workers = 0;  // At most split_steps(), so none is idle; their product fits 31 bits.

  TG_HOST_DEVICE constexpr uint32_t tiles() const { return batches * tiles_outer * tiles_inner; }
  TG_HOST_DEVICE constexpr uint32_t whole_tiles() const { return tiles() - split_tiles; }
  TG_HOST_DEVICE constexpr uint32_t split_steps() const { return split_tiles * steps; }

  TG_HOST_DEVICE constexpr int first_step_of(int worker) const {
    return static_cast<int>(split_steps() * worker / split_workers);
  }
  TG_HOST_DEVICE constexpr int worker_of(int step) const {
    return static_cast<int>(static_cast<uint32_t>((step + 1) * split_workers - 1) / split_steps());
  }

  // Along the run of steps either the worker or the tile goes up, so their sum is unique.
  TG_HOST_DEVICE static constexpr int slot_of(int worker, int split_tile) {
    return worker + split_tile;
  }
  TG_HOST_DEVICE constexpr int slots() const {
    return split_tiles == 0 ? 0 : split_workers + split_tiles - 1;
  }

  // Tiles that run together form a near-square patch, so they share operands in L2. Strips
  // alternate in direction, so that each starts on the rows that the last one left there.
  TG_HOST_DEVICE constexpr TileIndex locate(uint32_t tile) const {
    const uint32_t in_batch = tile % (tiles_outer * tiles_inner);
    const uint32_t strip = in_batch / (band * tiles_outer);
    const uint32_t in_strip = in_batch % (band * tiles_outer);
    const uint32_t left = tiles_inner - strip * band;
    const uint32_t width = left < band ? left : band;
    const uint32_t outer = in_strip / width;
    return {static_cast<int>(tile / (tiles_outer * tiles_inner)),
            static_cast<int>(strip % 2 == 0 ? outer : tiles_outer - 1 - outer),
            static_cast<int>(strip * band + in_strip % width)};
  }
};

// One worker's share, in order.
class WorkList {
 public:
  TG_HOST_DEVICE WorkList(const Schedule& schedule, int worker)
      : schedule_(schedule), worker_(worker), tile_(worker) {
    if (worker >= schedule.split_workers) return;
    const int first = schedule.first_step_of(worker);
    split_tile_ = first / schedule.steps;
    step_ = first % schedule.steps;
    steps_left_ = schedule.first_step_of(worker + 1) - first;
  }

  TG_HOST_DEVICE bool next(Work& work) {
    if (tile_ < schedule_.whole_tiles()) {
      work = {tile_, 0, schedule_.steps, -1};
      tile_ += schedule_.workers;
      return true;
    }
    if (steps_left_ == 0) return false;
    const int to_tile_end = schedule_.steps - step_;
    const int count = steps_left_ < to_tile_end ? steps_left_ : to_tile_end;
    work = {schedule_.whole_tiles() + split_tile_, step_, step_ + count,
            count == schedule_.steps ? -1 : Schedule::slot_of(worker_, split_tile_)};
    steps_left_ -= count;
    step_ = 0;
    ++split_tile_;
    return true;
  }

 private:
  const Schedule& schedule_;
  int worker_;
  uint32_t tile_;
  int split_tile_ = 0;
  int step_ = 0;
  int steps_left_ = 0;
};

}  // namespace tg::hopper
