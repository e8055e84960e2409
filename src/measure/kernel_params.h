// What the host passes to the benchmark's own kernels.
#pragma once

#include "core/random.h"
#include "core/scan_layout.h"

namespace tg::measure {

struct FillParams {
  void* data;
  Type type;
  int64_t count;
  uint64_t seed;
};

struct Sample {
  ExactElement exact;
  double got;
};

struct SampleParams {
  Gemm gemm;
  Sample* samples;  // One for each block of one warp.
};

struct DelayParams {
  int64_t nanoseconds;
};

// Every fourth sample lies on D's last row, and every fourth on its last column. Groups must
// cover all of D.
TG_HOST_DEVICE constexpr Position sample_position(const Gemm& gemm, int index) {
  const Problem& problem = gemm.problem;
  const auto pick = [index](uint64_t axis, int64_t size) {
    return static_cast<int64_t>(random_bits(axis, index) % static_cast<uint64_t>(size));
  };
  Position at{index % 8 == 0 ? problem.batch - 1 : pick(0, problem.batch),
              index % 4 == 0 ? problem.m - 1 : pick(1, problem.m),
              index / 4 % 4 == 0 ? problem.n - 1 : pick(2, problem.n)};
  if (problem.shares_d()) at.batch = group_of(gemm, at.row, at.col);
  return at;
}

}  // namespace tg::measure
