// The life of a CUDA context in the runtime: setting it up, its failure, and the wait at exit.
#include <cstdlib>

#include "platform/log.h"
#include "platform/process.h"
#include "runtime/environment.h"
#include "runtime/runtime.h"

namespace tg {
namespace {

// The one that this thread used last, so that finding it again takes no lock.
thread_local struct {
  const Runtime* runtime;
  GpuContext* context;
} last_context;

}  // namespace

GpuContext* Runtime::known_context() const {
  return last_context.runtime == this && last_context.context->gpu->is_current()
             ? last_context.context
             : nullptr;
}

Result<GpuContext*> Runtime::gpu_context() {
  if (GpuContext* known = known_context()) return known;
  const Result<const Gpu*> gpu = Gpu::current();
  TG_TRY(gpu);
  const std::lock_guard lock(gpu_mutex_);
  const auto [entry, is_new] = gpus_.try_emplace(*gpu);
  GpuContext& context = entry->second;
  last_context = {this, &context};
  if (!is_new) return &context;

  // Registered after CUDA's own handler, so that it runs while the context still lives.
  std::atexit(drain_at_exit);
  context.gpu = *gpu;
  const bool captures = ledger_.kinds_to_capture() != 0;
  const GpuScanner::Sizes sizes{
      settings_.gpu_check_mb * kMiB,
      captures ? std::min(settings_.capture_mb, settings_.gpu_capture_mb) * kMiB : 0,
      ledger_.watching() ? settings_.gpu_hold_ms : 0};
  if (auto scanner = GpuScanner::create(**gpu, sizes); scanner.ok()) {
    context.scanner = std::move(*scanner);
    context.scanner->capture_kinds(ledger_.kinds_to_capture());
    collector_.serve(*context.scanner);
  } else {
    say_once(text("GPU calls are not checked: {}", scanner.status().message()));
  }
  context.errors = std::make_unique<GpuErrors>(**gpu);
  if (ledger_.observer().keeps_files()) {
    auto stopwatch = GpuStopwatch::create(**gpu, settings_.hash);
    if (stopwatch.ok()) context.stopwatch = std::move(*stopwatch);
    if (!stopwatch.ok())
      say_once(text("GPU calls are not timed: {}", stopwatch.status().message()));
  }
  if (!settings_.fast || !(*gpu)->properties().hopper()) return &context;
  if (settings_.scratch_mb > 0) {
    auto scratch = GpuScratch::reserve(settings_.scratch_mb * kMiB);
    if (scratch.ok()) context.scratch = std::move(*scratch);
    if (!scratch.ok()) say_once(text("--fast will gain less: {}", scratch.status().message()));
  }
  Limits limits = limits_from(settings_);
  limits.gpu = *gpu;
  limits.workspace_bytes = context.scratch ? context.scratch->bytes() : 0;
  context.router = std::make_unique<Router>(limits, tuning_);
  context.adapter = adapter_for(**gpu);
  return &context;
}

adapt::Adapter* Runtime::adapter_for(const Gpu& gpu) {
  if (!adapt::is_on(settings_)) return nullptr;
  const std::lock_guard lock(adapters_mutex_);
  const auto [entry, is_new] = adapters_.try_emplace(&gpu);
  if (!is_new) return entry->second.get();
  auto adapter = adapt::Adapter::create(gpu, settings_);
  if (adapter.ok()) entry->second = std::move(*adapter);
  if (!adapter.ok())
    say_once(text("calls will not adapt to the free SMs: {}", adapter.status().message()));
  return entry->second.get();
}

void Runtime::report_gpu_errors(const CallRecord* launching) {
  const std::lock_guard not_exiting(exit_mutex_);
  if (exiting_) return;
  std::vector<GpuContext*> contexts;
  {
    const std::lock_guard lock(gpu_mutex_);
    for (auto& [gpu, context] : gpus_) contexts.push_back(&context);
  }
  for (GpuContext* context : contexts) {
    const cuda::Error error = context->errors->poll();
    if (error == 0) continue;
    std::vector<CallRecord> calls = collector_.abandon(*context->gpu);
    if (launching != nullptr && launching->gpu == context->gpu) calls.push_back(*launching);
    ledger_.observer().abandon(context->stopwatch.get());
    if (ledger_.watching()) say(in_flight_text(error, calls));
  }
}

size_t Runtime::drain(double seconds) {
  const int64_t start = steady_ns();
  report_gpu_errors();
  const size_t left = collector_.drain(std::chrono::duration<double>(seconds));
  ledger_.observer().drain(std::chrono::duration<double>(seconds) -
                           std::chrono::nanoseconds(steady_ns() - start));
  ledger_.log().end_window(ledger_.counts().totals());
  return left;
}

void Runtime::drain_at_exit() {
  Runtime* runtime = current_;
  if (runtime == nullptr) return;
  const int64_t seconds = runtime->settings_.exit_wait_s;
  const size_t left =
      runtime->ledger_.watching() ? runtime->drain(static_cast<double>(seconds)) : 0;
  if (left > 0) {
    say_once(text("{} on the GPU had not finished {} s after the program did",
                  counted(left, "call"), seconds));
  }
  const std::lock_guard lock(runtime->exit_mutex_);
  runtime->exiting_ = true;
}

}  // namespace tg
