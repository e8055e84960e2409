#include "runtime/runtime.h"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>

#include "core/random.h"
#include "platform/fork_safe_lock.h"
#include "platform/launcher.h"
#include "platform/log.h"
#include "platform/process.h"
#include "record/run_folder.h"
#include "runtime/environment.h"

namespace tg {
namespace {

ForkSafeLock creating;

// The settings are read only once, so that a forked child joins its parent's run.
const Settings& process_settings() {
  static const Settings& settings = *[] {
    ParsedSettings parsed = environment_settings();
    // `truegemm run` has given these warnings already.
    for (const std::string& warning : parsed.warnings) {
      if (!parsed.settings.quiet_exit) say(warning);
    }
    std::string& run_id = parsed.settings.run_id;
    if (run_id.empty()) run_id = launcher_run_id();
    if (run_id.empty()) run_id = new_run_id();
    return new Settings(parsed.settings);
  }();
  return settings;
}

}  // namespace

// The parent's runtime may have locks held by threads that the child lacks, so it is abandoned.
const int Runtime::fork_hook_ = pthread_atfork(nullptr, nullptr, [] { current_ = nullptr; });

Runtime& Runtime::get() {
  if (Runtime* runtime = existing()) return *runtime;
  const std::lock_guard lock(creating);
  [[maybe_unused]] static const int hooked = std::atexit(finish_at_exit);
  static const pid_t first = getpid();
  if (current_ == nullptr) current_ = new Runtime(process_settings(), getpid() != first);
  return *current_;
}

Runtime::Runtime(Settings settings, bool forked)
    : settings_(std::move(settings)),
      seed_(random_bits(wall_clock_ns(), getpid())),
      policy_(settings_, seed_ + 1, steady_ns),
      tuning_(settings_),
      recorder_(settings_),
      log_(settings_, recorder_.process(), forked),
      timer_(settings_, recorder_.stem(), recorder_.counts()),
      publisher_(settings_, policy_, recorder_, log_, timer_),
      layer_search_(publisher_),
      collector_(std::bind_front(&Reporter::collect, &reporter_),
                 [this] { gpu_contexts_.report_errors(); }),
      gpu_contexts_(settings_, {policy_, publisher_, timer_, collector_, tuning_, recorder_},
                    drain_at_exit),
      sampler_(policy_, recorder_.counts(), gpu_contexts_),
      selector_(settings_, tuning_, gpu_contexts_, recorder_.counts()),
      checker_(settings_, policy_, publisher_, seed_),
      reporter_(policy_, {recorder_, log_, publisher_, layer_search_}, collector_, gpu_contexts_,
                std::bind_front(&Runtime::learn_from, this)),
      pipeline_(sampler_, selector_, checker_, timer_, reporter_),
      short_path_({policy_, sampler_, selector_, timer_, recorder_, publisher_}) {}

void Runtime::learn_from(const CallRecord& record, const Verdict& verdict) {
  if (verdict.needed_copy) checker_.always_copy(record.operation.key());
  if (is_wrong(verdict)) selector_.block(record);
}

void Runtime::start_intercepting(const char* routine, const Plan& library_plan) {
  if (intercepting_.load(std::memory_order_acquire)) return;
  policy_.start_watching();
  if (intercepting_.exchange(true)) return;
  // The log and the timer may need a whole description even of a call that is left out.
  const bool describes_all = log_.logs_calls() || timer_.wants_every_call();
  samples_early_ =
      !describes_all && (policy_.samples() || policy_.default_level() == CheckLevel::off);
  has_short_path_ = !describes_all && !samples_early(true);
  if (log_.counts_on_stderr() || !publisher_.prints()) return;
  say_within({"watching", 4}, text("watching process {}, from its first {} in {}", getpid(),
                                   routine, library_plan.identity().library));
}

size_t Runtime::drain(double seconds) {
  const int64_t start = steady_ns();
  gpu_contexts_.report_errors();
  const size_t left = collector_.drain(std::chrono::duration<double>(seconds));
  timer_.drain(std::chrono::duration<double>(seconds) -
               std::chrono::nanoseconds(steady_ns() - start));
  log_.end_window(recorder_.counts().totals());
  return left;
}

void Runtime::drain_at_exit() {
  Runtime* runtime = current_;
  if (runtime == nullptr) return;
  const CancellationDelay delay;
  const int64_t seconds = runtime->settings_.exit_wait_s;
  const bool waits = runtime->policy_.watching() || runtime->layer_search_.is_waiting();
  if (const size_t left = waits ? runtime->drain(static_cast<double>(seconds)) : 0; left > 0) {
    say_once(text("{} on the GPU had not finished {} s after the program did",
                  counted(left, "call"), seconds));
  }
  runtime->collector_.count_unsampled();
  runtime->gpu_contexts_.stop_polling();
}

void Runtime::finish_at_exit() {
  const CancellationDelay delay;
  Runtime* runtime = current_;
  if (runtime == nullptr) return;
  runtime->short_path_.flush();
  runtime->tuning_.learner().save();
  runtime->selector_.count_run_time(steady_ns());
  runtime->publisher_.finish();
}

}  // namespace tg
