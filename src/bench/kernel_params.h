// What the host passes to the benchmark's own kernels.
#pragma once

#include "core/error_model.h"
#include "core/random.h"

namespace tg::bench {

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

// Every fourth sample lies on D's last row, and every fourth on its last column.
TG_HOST_DEVICE constexpr Position sample_position(const Problem& problem, int index) {
  const auto pick = [index](uint64_t axis, int64_t size) {
    return static_cast<int64_t>(random_bits(axis, index) % static_cast<uint64_t>(size));
  };
  return {index % 8 == 0 ? problem.batch - 1 : pick(0, problem.batch),
          index % 4 == 0 ? problem.m - 1 : pick(1, problem.m),
          index / 4 % 4 == 0 ? problem.n - 1 : pick(2, problem.n)};
}

}  // namespace tg::bench
