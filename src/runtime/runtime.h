// Creates the pipeline's parts, connects them, and keeps them for the life of the process.
//
// There is one Runtime in a process. It is never destroyed, because a program may make calls from
// its own destructors and exit handlers. The child of a fork gets a new one.
#pragma once

#include <atomic>

#include "runtime/pipeline.h"
#include "runtime/short_path.h"

namespace tg {

class Runtime {
 public:
  static Runtime& get();
  // Returns null before the first get().
  static Runtime* existing() { return current_.load(std::memory_order_acquire); }

  // Returns whether this thread's intercepted calls are to be forwarded without being counted. That
  // is so after truegemm_unwatch, even in the child of a fork, and for the products with which
  // --ops verifies an operator.
  static bool is_bypassed() {
    return bypasses_.load(std::memory_order_relaxed) != 0 && (is_unwatched_ || has_own_products_);
  }
  static void set_unwatched(bool on) { bypasses_ += int{on} - int{is_unwatched_.exchange(on)}; }
  static void set_own_products(bool on) {
    bypasses_ += int{on} - int{std::exchange(has_own_products_, on)};
  }

  const Settings& settings() const { return settings_; }
  Pipeline& pipeline() { return pipeline_; }
  ShortPath& short_path() { return short_path_; }
  SamplingPolicy& policy() { return policy_; }
  Tuning& tuning() { return tuning_; }
  GpuContexts& gpu_contexts() { return gpu_contexts_; }
  FindingPublisher& publisher() { return publisher_; }
  Counts& counts() { return recorder_.counts(); }
  const LayerSearch& layer_search() const { return layer_search_; }

  // The interception calls this before each call that it describes. The first time, it starts to
  // watch the process, and says so.
  void start_intercepting(const char* routine, const Plan& library_plan);
  // Whether intercepted calls should go to Pipeline::sample_early() first. Under --fast, that is
  // only for those that are never routed.
  bool samples_early(bool routable) const {
    return samples_early_.load(std::memory_order_relaxed) && !(routable && settings_.fast);
  }
  // Whether the BLAS calls that can be routed should try the ShortPath first.
  bool has_short_path() const { return has_short_path_.load(std::memory_order_relaxed); }

  // Waits for the GPU calls so far. Returns how many of them still have no verdict.
  size_t drain(double seconds);

 private:
  Runtime(Settings settings, bool forked);

  void learn_from(const CallRecord& record, const Verdict& verdict);
  static void drain_at_exit();
  static void finish_at_exit();

  static inline std::atomic<Runtime*> current_ = nullptr;
  static const int fork_hook_;
  // It counts the flags below that are set, so that a call usually reads neither.
  static inline std::atomic<int> bypasses_ = 0;
  static inline std::atomic<bool> is_unwatched_ = false;
  static inline thread_local bool has_own_products_ = false;

  const Settings settings_;
  const uint64_t seed_;
  std::atomic<bool> intercepting_ = false;
  std::atomic<bool> samples_early_ = false;
  std::atomic<bool> has_short_path_ = false;

  // Each part refers only to those above it, except through the constructor's callbacks.
  SamplingPolicy policy_;
  Tuning tuning_;
  Recorder recorder_;
  ScannerLog log_;
  CallTimer timer_;
  FindingPublisher publisher_;
  LayerSearch layer_search_;
  Collector collector_;
  GpuContexts gpu_contexts_;
  Sampler sampler_;
  PlanSelector selector_;
  CallChecker checker_;
  Reporter reporter_;
  Pipeline pipeline_;
  ShortPath short_path_;
};

}  // namespace tg
