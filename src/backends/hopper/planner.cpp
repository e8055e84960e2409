#include "backends/hopper/planner.h"

#include <algorithm>

#include "backends/hopper/cost.h"

namespace tg::hopper {
namespace {

// Tile corners, edges and counts all stay within 32 bits below these.
constexpr int64_t kLargestSide = INT32_MAX - 1024;
constexpr int64_t kMostTiles = int64_t{1} << 30;

// A shorter part does not fill the pipeline.
constexpr int kFewestStepsInPart = 2;
// Panels are multiples of what the largest cluster covers along n.
constexpr int64_t kPanelMultiple = 256;
// Keeps a repack's warps within 32 bits, and the workspace that a plan asks for sensible.
constexpr size_t kMostPanelBytes = 1024 * kMiB;

size_t slot_bytes(const Strategy& strategy) {
  return sizeof(float) * strategy.cluster.size() * strategy.tile().outer * strategy.tile().inner;
}

size_t packed_bytes(const Operand& operand, int64_t rows, int64_t cols) {
  return packed(operand, rows, cols).batch_stride * size_of(operand.type);
}

// The longest even share of `total` lines whose copy takes at most `room`; 0 if there is none.
template <typename Bytes>
int64_t panel_side(int64_t total, size_t room, Bytes bytes_of) {
  if (bytes_of(total) <= room) return total;
  const auto longest = static_cast<int64_t>(room / bytes_of(kPanelMultiple)) * kPanelMultiple;
  if (longest == 0) return 0;
  return round_up(ceil_div(total, ceil_div(total, longest)), kPanelMultiple);
}

std::optional<Panels> plan_panels(const Problem& p, size_t room) {
  const bool reads = p.k > 0;
  const bool copy_a = reads && !lines_aligned(p.a, p.batch);
  const bool copy_b = reads && !lines_aligned(p.b, p.batch);
  const auto a_bytes = [&](int64_t m) { return copy_a ? packed_bytes(p.a, m, p.k) : 0; };
  const auto b_bytes = [&](int64_t n) { return copy_b ? packed_bytes(p.b, p.k, n) : 0; };

  Panels panels{.m = p.m, .n = p.n, .batch = p.batch};
  if (!copy_a && !copy_b) return panels;
  if (const size_t both = a_bytes(p.m) + b_bytes(p.n); both <= room) {
    panels.batch = std::min(p.batch, static_cast<int64_t>(room / both));
  } else {
    panels.batch = 1;
    panels.m = panel_side(p.m, room - std::min(b_bytes(p.n), room / 2), a_bytes);
    if (panels.m == 0) return std::nullopt;
    panels.n = panel_side(p.n, room - a_bytes(panels.m), b_bytes);
    if (panels.n == 0) return std::nullopt;
  }
  panels.a_bytes = a_bytes(panels.m) * panels.batch;
  panels.b_bytes = b_bytes(panels.n) * panels.batch;
  return panels;
}

bool suits(const Strategy& strategy, const Problem& problem, bool gather, int sm_count) {
  const bool promotes = is_fp8(problem.a.type) && problem.compute != Compute::fp8_fast;
  if (promotes && !strategy.tile().can_promote()) return false;
  if (strategy.cluster.size() == 1) return true;
  // Half of a 192-line tile would cross one of its 64-line chunks.
  const bool halves_inner =
      strategy.cluster.outer == 1 || a_is_k_major(problem) || strategy.tile().inner != 192;
  return !gather && sm_count >= strategy.cluster.size() && halves_inner;
}

}  // namespace

Strategy strategy_of(int solution) {
  const int clusters = kClusters.size();
  return {solution / kSplits / clusters, kClusters[solution / kSplits % clusters],
          static_cast<Split>(solution % kSplits)};
}

Operand packed(const Operand& operand, int64_t rows, int64_t cols) {
  const bool row_major = !operand.column_major();
  // Whole cache lines, so that no TMA row straddles two.
  const int64_t ld = round_up<int64_t>(row_major ? cols : rows, 128 / size_of(operand.type));
  return matrix(operand.type, ld, row_major, ld * (row_major ? rows : cols));
}

Status supported(const Problem& p) {
  const bool fp8 = is_fp8(p.a.type) && is_fp8(p.b.type);
  if (!fp8 && (p.a.type != p.b.type || size_of(p.a.type) != 2)) {
    return unsupported("hopper multiplies bf16, f16 or FP8, not {} by {}", info(p.a.type).name,
                       info(p.b.type).name);
  }
  if (fp8 && !(a_is_k_major(p) && b_is_k_major(p))) {
    return unsupported("hopper needs FP8 operands that are both contiguous along k");
  }
  const auto storable = [](Type type) { return size_of(type) == 2 || type == Type::f32; };
  if (!storable(p.d.type) || (p.bias.present() && !storable(p.bias.type))) {
    return unsupported("hopper needs D and the bias in bf16, f16 or f32");
  }
  if (p.c.type != p.d.type || !p.c.column_major()) {
    return unsupported("hopper needs C in the type and order of D");
  }
  if (p.compute == Compute::f64) return unsupported("hopper accumulates in f32, not f64");
  if (std::max({p.m, p.n, p.k, p.batch}) > kLargestSide ||
      static_cast<double>(ceil_div<int64_t>(p.m, 64) * ceil_div<int64_t>(p.n, 64)) *
              static_cast<double>(p.batch) >
          kMostTiles) {
    return unsupported("hopper needs sizes below 2^31");
  }
  return {};
}

Schedule make_schedule(const Problem& problem, const Strategy& strategy, int sm_count,
                       size_t partial_bytes) {
  const int64_t outer = int64_t{strategy.tile().outer} * strategy.cluster.outer;
  const int64_t inner = int64_t{strategy.tile().inner} * strategy.cluster.inner;
  const int64_t workers = sm_count / strategy.cluster.size();
  Schedule schedule{.batches = static_cast<uint32_t>(problem.batch),
                    .tiles_outer = static_cast<uint32_t>(ceil_div(problem.n, outer)),
                    .tiles_inner = static_cast<uint32_t>(ceil_div(problem.m, inner)),
                    .steps = static_cast<int>(
                        ceil_div<int64_t>(problem.k * size_of(problem.a.type), kStepBytes))};
  // A wave of the largest tiles covers about 2048 x 2048 elements.
  const auto widest = static_cast<uint32_t>(2048 / inner);
  schedule.band = ceil_div(schedule.tiles_inner, ceil_div(schedule.tiles_inner, widest));

  const int64_t left = schedule.tiles() % workers;
  const auto slots = static_cast<int64_t>(partial_bytes / slot_bytes(strategy));
  int64_t sharing =
      std::min({workers, left * (schedule.steps / kFewestStepsInPart), slots - left + 1});
  if (strategy.split == Split::even && left > 0) sharing -= sharing % left;
  if (strategy.split != Split::none && left > 0 && sharing > left &&
      (left * schedule.steps + 1) * sharing <= INT32_MAX) {
    schedule.split_tiles = static_cast<int>(left);
    schedule.split_workers = static_cast<int>(sharing);
  }
  schedule.workers = std::max(static_cast<int>(std::min<int64_t>(schedule.whole_tiles(), workers)),
                              schedule.split_workers);
  return schedule;
}

Result<Design> design(const Problem& problem, const Limits& limits, int sm_count) {
  TG_TRY(supported(problem));
  if (problem.empty()) return Design();
  const bool may_split = limits.stream_k != StreamK::off && !limits.uniform_order;
  // Panels can leave a wave part empty, so they spare room to split the largest tiles.
  const size_t room = std::min(limits.workspace_bytes, kMostPanelBytes);
  const size_t spared = may_split ? std::min<size_t>(room / 8, 32 * kMiB) : 0;
  const std::optional<Panels> panels = plan_panels(problem, room - spared);

  Design base{.panels = panels.value_or(Panels{problem.m, problem.n, problem.batch}),
              .gather = !panels};
  Problem panel = problem;
  panel.m = std::min(base.panels.m, problem.m);
  panel.n = std::min(base.panels.n, problem.n);
  panel.batch = base.panels.batch;

  std::optional<Design> best;
  bool best_splits = false;
  for (int solution = 0; solution < kSolutions; ++solution) {
    const Strategy strategy = strategy_of(solution);
    const bool splits = strategy.split != Split::none;
    if (limits.solution >= 0 && solution != limits.solution) continue;
    if ((splits && !may_split) || !suits(strategy, problem, base.gather, sm_count)) continue;
    const Schedule schedule =
        make_schedule(panel, strategy, sm_count, room - base.workspace_bytes());
    if (splits && schedule.split_tiles == 0) continue;

    Design candidate = base;
    candidate.solution = solution;
    candidate.partial_bytes = schedule.slots() * slot_bytes(strategy);
    candidate.predicted_ns = predict_ns(problem, panel, candidate, schedule);
    const bool by_request = limits.stream_k == StreamK::on && splits != best_splits;
    if (!best || (by_request ? splits : candidate.predicted_ns < best->predicted_ns)) {
      best = candidate;
      best_splits = splits;
    }
  }
  if (!best) return unsupported("hopper's solution {} does not suit the problem", limits.solution);
  return *best;
}

}  // namespace tg::hopper
