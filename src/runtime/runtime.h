// The one path that every call takes, from every door:
//
//   describe -> choose -> prepare -> run -> check     and later, off the call path:  record
//
// The doors describe, and ledger.h records; the rest is here. gpu_contexts.cpp has what is done
// once for a context, and not for each call.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "check/host/check.h"
#include "core/settings.h"
#include "platform/gpu_scratch.h"
#include "runtime/collector.h"
#include "runtime/gpu_errors.h"
#include "runtime/ledger.h"
#include "select/adapt/adapter.h"
#include "select/router.h"

namespace tg {

// What the runtime keeps for each CUDA context.
struct GpuContext {
  const Gpu* gpu = nullptr;
  std::unique_ptr<GpuScanner> scanner;  // Null if it could not be set up, as are the next three.
  std::unique_ptr<GpuStopwatch> stopwatch;
  std::unique_ptr<GpuScratch> scratch;
  std::unique_ptr<Router> router;
  adapt::Adapter* adapter = nullptr;
  std::unique_ptr<GpuErrors> errors;
  FirstCalls first_calls;
};

class Runtime {
 public:
  // It is never destroyed, and the child of a fork gets a new one.
  static Runtime& get();
  // Null before the first get().
  static Runtime* existing() { return current_.load(std::memory_order_acquire); }

  const Settings& settings() const { return settings_; }
  Tuning& tuning() { return tuning_; }
  Ledger& ledger() { return ledger_; }

  // Of a call whose caller leaves it to the settings, if sampling takes it.
  CheckLevel default_checks() const {
    return ledger_.watching() ? sampler_.full_level() : CheckLevel::off;
  }

  // For the current context. Its first use loads kernels and reserves memory.
  Result<GpuContext*> gpu_context();

  // For the current context, which is `gpu`'s. Null if the adaptive mode is off or cannot be had.
  adapt::Adapter* adapter_for(const Gpu& gpu);

  // Runs a prepared plan. Without `checks` the settings decide. `gpu` is needed to check a call on
  // device memory.
  Status execute(const Call& call, const std::shared_ptr<const Plan>& plan,
                 std::optional<CheckLevel> checks, GpuContext* gpu);

  // Whether an intercepted call should go to admit_at_a_glance() before it is described.
  bool glances() const { return glances_.load(std::memory_order_relaxed); }
  // With a level of `off`, the call is counted and needs only forwarding. It gives nothing for a
  // call that it cannot judge so. It leaves errno and the floating-point state alone.
  std::optional<Admission> admit_at_a_glance(const char* routine, const Glance& call,
                                             const Plan& native);

  // Runs an intercepted call: in `native`, unless --fast knows better.
  void watch(const Call& call, const std::shared_ptr<const Plan>& native);

  // Counts an intercepted call that is forwarded without a look.
  void pass(const Call& call, const Plan& native, const Status& why);

  // Returns how many GPU calls still have no verdict.
  size_t drain(double seconds);

 private:
  Runtime(Settings settings, bool forked);

  void announce(const char* routine, const Plan& native);
  Admission admit(const Call& call, const Plan& plan, std::optional<CheckLevel> checks,
                  const GpuContext* gpu);
  template <typename WithinBudget>
  Admission sample(uint64_t number, WithinBudget within_budget) const;
  bool within_budget(uint64_t number, const Call& call, const GpuContext* gpu);
  GpuContext* known_context() const;
  GpuContext* context_for(const Call& call);
  void run_routed(Call call, const std::shared_ptr<const Plan>& native, Router& router,
                  GpuContext* gpu);
  // It gives the call an admission, if it gets that far.
  bool try_faster(Call& call, const std::shared_ptr<const Plan>& plan, GpuContext* gpu);
  void run_native(const Call& call, const std::shared_ptr<const Plan>& native, GpuContext* gpu);

  // On failure the call is not yet counted under any coverage, so that another plan may try.
  Status run_and_check(const Call& call, const Admission& admission,
                       const std::shared_ptr<const Plan>& plan, GpuContext* gpu);
  Status run_on_host(const Call& call, const CallRecord& record, const CheckOptions& options);
  void close_with_fault(const CallRecord& record, const HostCheck& check, Verdict verdict);
  Status run_on_device(const Call& call, CallRecord record, CheckOptions options, GpuContext& gpu);
  Status run_unchecked(const Call& call, uint64_t number, const Plan& plan, GpuContext* gpu,
                       Coverage why);
  Status observe(const Call& call, uint64_t number, const Plan& plan, const Queue& queue,
                 GpuContext* gpu);
  void count(Coverage coverage, const Problem& problem);
  void count_failure(uint64_t number, const Status& status);

  void collected(const CallRecord& record, const ScanNews& news);
  // What a verdict means for the later calls of its problem.
  void learn(const CallRecord& record, const Verdict& verdict);
  // `launching` is a call that the collector has not been given.
  void report_gpu_errors(const CallRecord* launching = nullptr);
  static void drain_at_exit();
  static void finish_at_exit();

  static inline std::atomic<Runtime*> current_ = nullptr;
  static const int fork_hook_;

  const Settings settings_;
  const uint64_t seed_;
  std::atomic<bool> glances_ = false;
  std::atomic<bool> announced_ = false;
  Sampler sampler_;
  Grudges grudges_;
  Tuning tuning_;
  Router host_router_;
  Ledger ledger_;
  Collector collector_;

  std::mutex gpu_mutex_;
  std::map<const Gpu*, GpuContext> gpus_;
  std::mutex exit_mutex_;
  bool exiting_ = false;  // CUDA is about to shut down, so it must be asked nothing more.
  std::mutex adapters_mutex_;
  std::map<const Gpu*, std::unique_ptr<adapt::Adapter>> adapters_;
};

}  // namespace tg
