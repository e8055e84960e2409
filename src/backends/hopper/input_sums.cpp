#include "backends/hopper/input_sums.h"

#include <algorithm>
#include <cmath>

namespace tg::hopper {
namespace {

// A step takes about one load's latency, which the producer's copies make long. These were measured
// on an H200.
constexpr double kStepNs = 1050;
constexpr double kTaskNs = 1000;

SumJob job_for(const Operand& operand, const void* data, int64_t terms, int64_t sums, int warps) {
  // A longer task makes the warps wait longer for the last, and a shorter one adds atomics.
  constexpr int kMostSteps = 12;
  const bool along = operand.column_major();
  const auto length = static_cast<int>(along ? terms : sums);
  const auto lines = static_cast<int>(along ? sums : terms);
  const int over_length = ceil_div(length, SumJob::kWidth);
  const int over_lines = ceil_div(lines, SumJob::kLines);
  const int parts = std::max(warps / (along ? over_lines : over_length), 1);
  const int steps = std::min(ceil_div(along ? over_length : over_lines, parts), kMostSteps);
  const uint32_t tasks_over_length = along ? ceil_div(over_length, steps) : over_length;
  return {.data = data,
          .line_stride = operand.leading_dimension(),
          .length = length,
          .lines = lines,
          .along = along,
          .span = steps * (along ? SumJob::kWidth : SumJob::kLines),
          .tasks_over_length = tasks_over_length,
          .tasks = tasks_over_length * (along ? over_lines : ceil_div(over_lines, steps))};
}

double time_ns(const SumJob& job, int warps) {
  const int steps = job.span / (job.along ? SumJob::kWidth : SumJob::kLines);
  return ceil_div<int64_t>(job.tasks, warps) * (kTaskNs + steps * kStepNs);
}

// Returns the warps that are left when some take the fingerprint.
int summing_warps(int blocks) {
  return std::max(SumJob::kWarps * blocks - static_cast<int>(kFingerprintTasks), 1);
}

}  // namespace

double input_sums_ns(const Problem& p, bool knows_sums_of_a, int blocks) {
  const auto has_whole_vectors = [](const Operand& operand, int64_t rows, int64_t cols) {
    return lines_aligned(operand, 1) && (operand.column_major() ? rows : cols) % 8 == 0;
  };
  if (size_of(p.a.type) != 2 || p.batch != 1 || !p.strided() || p.k == 0 || p.k % 8 != 0 ||
      !has_whole_vectors(p.a, p.m, p.k) || !has_whole_vectors(p.b, p.k, p.n)) {
    return INFINITY;
  }
  const int warps = summing_warps(blocks);
  return (knows_sums_of_a ? 0 : time_ns(job_for(p.a, nullptr, p.m, p.k, warps), warps)) +
         time_ns(job_for(p.b, nullptr, p.k, p.n, warps), warps);
}

void divide_input_sums(GemmParams& params) {
  const Job& job = params.job;
  const auto& [p, operands] = job.gemm;
  const FusedInputSums& sums = job.checksum.inputs;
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
  params.has_warp_for_each_sum = sums.knows_sums_of_a && int64_t{kFingerprintTasks} + b.tasks <=
                                                             int64_t{SumJob::kWarps} * blocks;
}

}  // namespace tg::hopper
