// What the runtime keeps for each GPU context that the program uses, and the reports of its errors.
//
// A context is set up once, at its first call. That loads the kernels and reserves all the memory
// which later calls need, because either could deadlock once a communication kernel is waiting for
// this process.
//
// A green context uses what belongs to its GPU's primary context, which outlives it. Any other
// context takes its device memory with it when it is destroyed, and its host memory is given back
// when the next one is set up.
#pragma once

#include <map>
#include <mutex>

#include "platform/gpu_scratch.h"
#include "runtime/collector.h"
#include "runtime/finding_publisher.h"
#include "runtime/gpu_errors.h"
#include "select/adapt/adapter.h"
#include "select/router.h"

namespace tg {

// Apart from `device` and `errors`, a member is null if it is not needed or could not be set up.
struct GpuContext {
  const Device* device = nullptr;
  std::unique_ptr<GpuErrors> errors;
  std::unique_ptr<GpuCheckPool> check_pool;
  std::unique_ptr<GpuStopwatch> stopwatch;
  // These three are for --fast.
  std::unique_ptr<GpuScratch> scratch;
  std::unique_ptr<Router> router;
  adapt::Adapter* adapter = nullptr;
};

// Returns whether a call that was not understood can still have its output scanned.
inline bool can_scan_output(const Call& call) {
  return !call.operation.empty() && call.gpu != nullptr && call.gpu->check_pool;
}

class GpuContexts {
 public:
  // The parts of the runtime that a new context is connected to.
  struct Users {
    const SamplingPolicy& policy;
    const FindingPublisher& publisher;
    CallTimer& timer;
    Collector& collector;
    Tuning& tuning;
    Recorder& recorder;
  };

  // `at_exit` runs when the process exits, while the GPU's driver still works.
  GpuContexts(const Settings& settings, const Users& users, void (*at_exit)())
      : settings_(settings), users_(users), at_exit_(at_exit) {}

  // Returns this thread's context, and sets it up if it is new.
  Result<GpuContext*> current();
  // Returns it without a lock if this thread has used it last, and otherwise null.
  GpuContext* current_if_known() const;
  // Returns null if the call needs no context, or if that cannot be had.
  GpuContext* for_intercepted(const Call& call);

  // Returns null if the adaptive mode is off, or cannot be set up.
  adapt::Adapter* adapter_for(const Device& current);

  // The plan gave a wrong result, so no context chooses it again.
  void block(const Plan& plan);

  // For each context that has failed, says which calls were in flight. `launching` is a call that
  // the Collector has not been given.
  void report_errors(const CallRecord* launching = nullptr);
  // The driver is about to shut down, so it is asked nothing more.
  void stop_polling();

 private:
  std::vector<GpuContext*> all();
  void release_destroyed();
  void set_up_checks(GpuContext& context);
  void set_up_routing(GpuContext& context);

  const Settings& settings_;
  Users users_;
  void (*at_exit_)();
  std::mutex contexts_mutex_;
  std::map<const Device*, GpuContext> contexts_;
  std::mutex adapters_mutex_;
  std::map<const Device*, std::unique_ptr<adapt::Adapter>> adapters_;
  std::mutex polling_mutex_;
  bool polling_stopped_ = false;
};

}  // namespace tg
