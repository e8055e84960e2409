#include "backends/hopper/input_sums.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace tg::hopper {
namespace {

// A step takes about one load's latency, which the producer's copies make long. These were measured
// on an H200.
constexpr double kStepNs = 1050;
constexpr double kTaskNs = 1000;

SumJob job_for(const Operand& operand, const void* data, int64_t terms, int64_t sums, int warps) {
  // A longer task makes the warps wait longer for the last, and a shorter one adds atomics.
  constexpr int kMostSteps = 32;
  const bool along = operand.column_major();
  const auto length = static_cast<int>(along ? terms : sums);
  const auto lines = static_cast<int>(along ? sums : terms);
  const int over_length = ceil_div(length, SumJob::width(along));
  const int over_lines = ceil_div(lines, SumJob::height(along));
  const int parts = std::max(warps / (along ? over_lines : over_length), 1);
  const int steps = std::min(ceil_div(along ? over_length : over_lines, parts), kMostSteps);
  const uint32_t tasks_over_length = along ? ceil_div(over_length, steps) : over_length;
  return {.data = data,
          .line_stride = operand.leading_dimension(),
          .length = length,
          .lines = lines,
          .along = along,
          .span = steps * SumJob::terms_in_step(along),
          .tasks_over_length = tasks_over_length,
          .tasks = tasks_over_length * (along ? over_lines : ceil_div(over_lines, steps))};
}

double time_ns(const SumJob& job, int warps) {
  const int steps = job.span / SumJob::terms_in_step(job.along);
  return ceil_div<int64_t>(job.tasks, warps) * (kTaskNs + steps * kStepNs);
}

// Returns the warps that are left when some take the fingerprint.
int summing_warps(int blocks) {
  return std::max(SumJob::kWarps * blocks - static_cast<int>(kFingerprintTasks), 1);
}

// Returns the time that the idle warps of so many blocks take for both inputs, or infinity if they
// cannot read them.
double idle_warps_ns(const Problem& p, int blocks) {
  const auto has_whole_vectors = [](const Operand& operand, int64_t rows, int64_t cols) {
    return lines_aligned(operand, 1) && (operand.column_major() ? rows : cols) % 8 == 0;
  };
  if (p.batch != 1 || p.k % 8 != 0 || !has_whole_vectors(p.a, p.m, p.k) ||
      !has_whole_vectors(p.b, p.k, p.n)) {
    return INFINITY;
  }
  const int warps = summing_warps(blocks);
  return time_ns(job_for(p.a, nullptr, p.m, p.k, warps), warps) +
         time_ns(job_for(p.b, nullptr, p.k, p.n, warps), warps);
}

}  // namespace

SummedInputs choose_inputs_to_sum(const Problem& p, bool knows_sums_of_a, int blocks,
                                  double idle_ns) {
  if (size_of(p.a.type) != 2 || !p.strided() || p.k == 0) return SummedInputs::none;
  if (!knows_sums_of_a && idle_warps_ns(p, blocks) <= idle_ns) return SummedInputs::both;
  return input_to_sum_as_loaded(p, knows_sums_of_a);
}

SummedInputs input_to_sum_as_loaded(const Problem& p, bool knows_sums_of_a) {
  // A bulk copy brings x A to shared memory, in multiples of 16 bytes. Only a single vector that
  // the call's own check has summed is padded with zeros.
  if (p.k % 4 != 0 && (knows_sums_of_a || p.batch > 1))
    return knows_sums_of_a ? SummedInputs::none : SummedInputs::a;
  return p.m > p.n && !knows_sums_of_a ? SummedInputs::a : SummedInputs::b;
}

RingSumJob ring_sum_job(const Problem& p, const Tile& tile, bool of_a) {
  // The consumers divide A among them, so a tile that one of them skips must not sum it.
  const int64_t tiles =
      of_a ? std::max<int64_t>(p.n / tile.outer, 1) : ceil_div<int64_t>(p.m, tile.inner);
  return {.tiles = static_cast<uint32_t>(tiles),
          .of_a = of_a,
          .outer_bits = std::countr_zero(static_cast<uint32_t>(tile.outer)),
          .k = static_cast<int>(p.k)};
}

FusedChecksum checksum_of_panel(const FusedChecksum& whole, const Position& corner) {
  FusedChecksum own{whole.columns.from(corner.batch, corner.col),
                    whole.seed,
                    static_cast<uint32_t>(corner.row),
                    {}};
  // The first panel that has a line sums it.
  if ((whole.inputs.knows_sums_of_a ? corner.row : corner.col) != 0) return own;
  own.inputs = whole.inputs;
  own.inputs.of_a = whole.inputs.of_a.from(corner.batch, 0);
  own.inputs.product = whole.inputs.product.from(corner.batch, corner.col);
  return own;
}

void divide_input_sums(GemmParams& params, const Gemm* whole) {
  const Job& job = params.job;
  const auto& [p, operands] = job.gemm;
  const FusedInputSums& sums = job.checksum.inputs;
  if (sums.knows_sums_of_a || sums.product.weighted == nullptr) {
    params.ring_sums = ring_sum_job(p, job.tile, !sums.knows_sums_of_a);
    params.takes_fingerprints = whole != nullptr;
    if (whole != nullptr) params.whole = *whole;
    return;
  }
  const int blocks = job.schedule.workers * job.cluster.size();
  const int warps = summing_warps(blocks);
  auto& [a, b] = params.sums;
  a = job_for(p.a, operands.a, p.m, p.k, warps);
  a.out = sums.of_a;
  a.largest = sums.largest_in_a;
  b = job_for(p.b, operands.b, p.k, p.n, warps);
  b.weights = sums.of_a;
  b.out = sums.product;
  b.largest = sums.largest_in_b;
}

}  // namespace tg::hopper
