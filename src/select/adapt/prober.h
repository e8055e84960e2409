// Measures the free SMs on one stream, without ever waiting for the GPU.
//
// Each block of a probe marks its SM's slot in mapped memory, and the host counts the marks at a
// later launch. Where it can, the GEMM's own kernel does the marking, at no cost. Otherwise a
// separate kernel does, and such probes are spaced to take a small share of the GPU's time.
//
// The caller must hold the stream's lock.
#pragma once

#include <array>

#include "backends/backend.h"
#include "select/adapt/estimator.h"

namespace tg::adapt {

// One stream's slots. Single blocks mark `single`, and clusters of two blocks mark `paired`.
struct ProbeSlots {
  uint32_t single[SmMarks::kSlots];
  uint32_t paired[SmMarks::kSlots];
};

class SmProber {
 public:
  SmProber(const Device& gpu, const Estimator::Rules& rules, ProbeSlots* on_host,
           ProbeSlots* on_device);

  // If the pending probe has finished, returns the SMs that it counted, and otherwise 0.
  int collect();
  SmHint hint() const;

  // Call these before and after every launch. before() may enqueue a separate probe, or set
  // `launch.marks` so that the plan's kernel is the probe.
  Status before(const Problem& problem, bool tiny, const Plan& plan, LaunchContext& launch);
  Status after(const LaunchContext& launch);

 private:
  Status launch_separate_probe(bool with_pairs, Stream stream);
  Status record(Stream stream);

  const Device& gpu_;
  Kernel kernel_;
  Estimator estimator_;
  ProbeSlots& slots_;
  ProbeSlots* on_device_;
  Event probe_done_ = nullptr;
  uint32_t epoch_ = 0;
  uint32_t polls_ = 0;
  int last_reading_ = 0;
  // The GPU time that separate probes may still take. Each launch adds a share of its own time.
  double allowance_ns_;     // NOLINT(modernize-use-default-member-init): prober.cpp has the cost.
  double unprobed_ns_ = 0;  // The least time of the launches since the last probe.
  // For each number of free SMs, how many clusters of two fitted on them; 0 if that is unknown.
  std::array<int, SmMarks::kSlots + 1> pairs_{};
};

}  // namespace tg::adapt
