// The one path that every call takes, from every door:
//
//   describe -> choose -> prepare -> run -> check     and later, off the call path:  record
//
// The doors describe; the rest is here.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "check/host_check.h"
#include "core/settings.h"
#include "platform/gpu_scratch.h"
#include "record/recorder.h"
#include "runtime/collector.h"
#include "runtime/mailbox.h"
#include "select/router.h"

namespace tg {

// What the runtime keeps for each CUDA context.
struct GpuContext {
  const Gpu* gpu = nullptr;
  std::unique_ptr<GpuScanner> scanner;  // Null if it could not be set up, as are the next two.
  std::unique_ptr<GpuScratch> scratch;
  std::unique_ptr<Router> router;
};

class Runtime {
 public:
  // It is never destroyed, and the child of a fork gets a new one.
  static Runtime& get();

  const Settings& settings() const { return settings_; }
  Tuning& tuning() { return tuning_; }
  Mailbox& mailbox() { return mailbox_; }

  // Whether someone asked for this process to be watched: then findings are printed.
  bool watching() const { return watching_.load(std::memory_order_relaxed); }
  CheckLevel default_checks() const;

  // For the current context. Its first use loads kernels and reserves memory.
  Result<GpuContext*> gpu_context();

  // Runs a prepared plan. `gpu` is needed for device memory when checks are on.
  Status execute(const Call& call, const std::shared_ptr<const Plan>& plan, CheckLevel checks,
                 GpuContext* gpu);

  // Runs an intercepted call: in `native`, unless --fast knows better.
  void watch(const Call& call, const std::shared_ptr<const Plan>& native);

  // Counts an intercepted call that is forwarded without a look.
  void pass(const char* routine, const Plan& native, const Status& why);

  // Returns how many GPU calls still have no verdict.
  size_t drain(double seconds) { return collector_.drain(std::chrono::duration<double>(seconds)); }

 private:
  explicit Runtime(Settings settings);

  void start_watching(const char* routine, const Plan& native);
  bool try_faster(const Call& call, uint64_t number, GpuContext* gpu);
  // On failure the call is not yet counted under any coverage, so that another plan may try.
  Status run_and_check(const Call& call, uint64_t number, const std::shared_ptr<const Plan>& plan,
                       CheckLevel checks, GpuContext* gpu);
  Status run_on_host(const Call& call, const CallRecord& record, CheckLevel checks);
  Status run_on_device(const Call& call, CallRecord record, CheckLevel checks, GpuScanner& scanner);
  Status run_unchecked(const Call& call, const Plan& plan, Coverage why);

  void collected(const CallRecord& record, const ScanNews& news);
  void report(const CallRecord& record, const Fault& fault);
  void bar(const CallRecord& record);
  static void drain_at_exit();
  static void summarise_at_exit();

  const Settings settings_;
  const uint64_t seed_;
  std::atomic<bool> watching_;
  std::atomic<bool> announced_ = false;
  Tuning tuning_;
  Router host_router_;
  Recorder recorder_;
  Mailbox mailbox_;
  Collector collector_;

  std::mutex gpu_mutex_;
  std::map<const Gpu*, GpuContext> gpus_;
};

// This process's variables, with warnings also for names that no backend has.
ParsedSettings environment_settings();

// What the settings say of every plan. They must outlive it.
Limits limits_from(const Settings& settings);

}  // namespace tg
