// Measures the free SMs on one stream, without ever waiting. Its caller holds the stream's lock.
#pragma once

#include <array>

#include "backends/backend.h"
#include "select/adapt/estimator.h"

namespace tg::adapt {

// In mapped memory: the marks of single blocks, and of clusters of two.
struct MeterSlots {
  uint32_t single[SmMarks::kSlots];
  uint32_t paired[SmMarks::kSlots];
};

class Meter {
 public:
  Meter(const Gpu& gpu, const Estimator::Rules& rules, MeterSlots* on_host, MeterSlots* on_device);

  // Takes in the pending probe if it has run. Returns its reading, or 0.
  int collect();
  SmHint hint() const;

  // These two go round every launch. The first may enqueue a probe, or have the plan be one.
  Status before(const Problem& problem, bool tiny, const Plan& plan, Queue& queue);
  Status after(const Queue& queue);

 private:
  Status probe_apart(bool pairs_too, cuda::Stream stream);
  Status record(cuda::Stream stream);

  const Gpu& gpu_;
  cuda::Function kernel_;
  Estimator estimator_;
  MeterSlots& slots_;
  MeterSlots* on_device_;
  cuda::Event probed_ = nullptr;
  uint32_t epoch_ = 0;
  uint32_t polls_ = 0;
  int last_reading_ = 0;
  // The GPU time that separate probes have earned.
  double credit_ns_;  // NOLINT(modernize-use-default-member-init): meter.cpp has the cost.
  // For each count of free SMs, how many pairs fitted when it was last seen; 0 if it was not.
  std::array<int, SmMarks::kSlots + 1> pairs_{};
};

}  // namespace tg::adapt
