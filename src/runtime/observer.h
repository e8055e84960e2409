// Runs a call's plan, and takes its time, its hashes and its range for a profiler.
#pragma once

#include <chrono>
#include <list>
#include <mutex>

#include "check/gpu/stopwatch.h"
#include "core/settings.h"
#include "record/call_log.h"
#include "record/profiler.h"
#include "runtime/call.h"

namespace tg {

class Observer {
 public:
  // The paths of its files start with `stem`, and with an empty one it has none.
  Observer(const Settings& settings, const std::string& stem);

  bool keeps_files() const { return keeps_files_; }
  // Whether it needs even the calls that sampling leaves out.
  bool wants_every_call() const { return logs_ || marks_; }

  // `stopwatch` is for a call on the device, and may be null.
  Status run(const Call& call, uint64_t number, const Plan& plan, const Queue& queue,
             GpuStopwatch* stopwatch);

  // Waits for the GPU's readings.
  void drain(std::chrono::duration<double> limit);
  // Or gives up on them, since it has failed.
  void abandon(const GpuStopwatch* stopwatch);
  void save();

 private:
  struct Timing {
    GpuStopwatch* stopwatch;
    int slot;
    Profiler::Entry* entry;  // Null if the time is not to count.
    std::optional<LoggedCall> line;
  };

  Status run_plan(const Call& call, uint64_t number, const Plan& plan, const Queue& queue) const;
  Status run_on_host(const Call& call, uint64_t number, const Plan& plan, const Queue& queue);
  // Returns whether none is left.
  bool take_readings();

  const bool keeps_files_;
  const bool hashes_;
  const bool logs_;
  const bool marks_;
  Profiler profiler_;
  CallLog log_;
  std::mutex mutex_;
  std::list<Timing> timings_;
};

}  // namespace tg
