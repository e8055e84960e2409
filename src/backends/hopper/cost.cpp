#include "backends/hopper/cost.h"

#include <algorithm>
#include <cmath>

namespace tg::hopper {
namespace {

constexpr double kFlopsPerSm = 5800;
constexpr double kMemoryBytes = 2700;

double launch_ns(const Problem& p, const Design& design, const Schedule& schedule, int sm_count) {
  const Strategy strategy = strategy_of(design.solution);
  const Tile& tile = strategy.shape.tile;
  const double area = 64 * tile.consumers() * tile.inner;
  const double loaded = kStepBytes * (std::min<double>(tile.outer, p.n) / strategy.cluster.inner +
                                      std::min<double>(tile.inner, p.m) / strategy.cluster.outer);
  const double crowd = std::ceil(1.0 * schedule.workers * strategy.cluster.size() / sm_count);
  const double step = crowd * std::max(area * kStepBytes / kFlopsPerSm + 30, loaded / 45) *
                      (design.gather ? 20 : 1);
  const double store = 300 + area / 40;
  const double waves = std::ceil(static_cast<double>(schedule.whole_tiles) / schedule.workers);
  double time = waves * (schedule.steps * step + store);
  double fixup = 0;
  if (schedule.split_tiles > 0) {
    time += std::ceil(static_cast<double>(schedule.run_steps()) / schedule.shares) * step *
                (strategy.split == Split::stream ? 1.3 : 1) +
            2 * store;
    fixup = 2500 + static_cast<double>(design.partial_bytes) / kMemoryBytes;
  }
  const double bytes =
      static_cast<double>(p.batch) * ((p.m + p.n) * static_cast<double>(p.k) * size_of(p.a.type) +
                                      static_cast<double>(p.m) * p.n * size_of(p.d.type));
  return 2500 + std::max(time, bytes / kMemoryBytes + 0.1 * time) + fixup;
}

}  // namespace

double predict_ns(const Problem& problem, const Problem& panel, const Design& design,
                  const Schedule& schedule, int sm_count) {
  const auto share = [](int64_t whole, int64_t part) {
    return static_cast<double>(ceil_div(whole, part));
  };
  const double launches =
      share(problem.m, panel.m) * share(problem.n, panel.n) * share(problem.batch, panel.batch);
  const auto copied = static_cast<double>(design.panels.bytes());
  return launches * (launch_ns(panel, design, schedule, sm_count) +
                     (copied > 0 ? 3000 + 2 * copied / kMemoryBytes : 0));
}

}  // namespace tg::hopper
