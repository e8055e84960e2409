// What the host passes to the benchmark's own kernels.
#pragma once

#include "core/sample.h"

namespace tg::measure {

struct FillParams {
  void* data;
  Type type;  // Not complex.
  int64_t count;
  uint64_t seed;

  TG_HOST_DEVICE constexpr float value(int64_t index) const {
    return (is_integer(type) ? 30.0F : 1.0F) * random_normal(seed, index);
  }
};

struct Sample {
  ExactElement exact;
  Number got;
};

struct SampleParams {
  Gemm gemm;
  Sample* samples;  // One for each block of one warp.
};

struct DelayParams {
  int64_t nanoseconds;
};

// In device memory: polling the host's would slow other kernels several times over.
struct CotenantState {
  int arrived;
  int leave;
};

struct CotenantParams {
  CotenantState* state;
  int64_t nanoseconds;  // At most.
};

}  // namespace tg::measure
