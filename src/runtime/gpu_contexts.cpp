#include "runtime/gpu_contexts.h"

#include <cstdlib>

#include "platform/log.h"
#include "runtime/environment.h"

namespace tg {
namespace {

// The context that this thread used last. A forked child has another owner, and so does not use it.
thread_local struct {
  const GpuContexts* owner;
  GpuContext* context;
  const Device* device;  // In a green context, it is not context->device.
} last_used;

}  // namespace

GpuContext* GpuContexts::current_if_known() const {
  return last_used.owner == this && last_used.device->is_current() ? last_used.context : nullptr;
}

Result<GpuContext*> GpuContexts::current() {
  if (GpuContext* known = current_if_known()) return known;
  const Result<const Device*> device = Device::current();
  TG_TRY(device);
  const Device& owner = (*device)->owner();
  std::unique_lock lock(contexts_mutex_);
  if (!contexts_.contains(&owner)) {
    lock.unlock();
    release_destroyed();
    lock.lock();
  }
  const auto [entry, is_new] = contexts_.try_emplace(&owner);
  GpuContext& context = entry->second;
  last_used = {this, &context, *device};
  if (!is_new) return &context;

  // A stream that was created in a green context would be destroyed with it.
  const ContextScope scope(&owner);
  // Exit handlers run in reverse order. The driver has registered its own by now, so ours runs
  // first.
  std::atexit(at_exit_);
  context.device = &owner;
  users_.recorder.note_gpu(owner.properties().address);
  context.errors = std::make_unique<GpuErrors>(owner);
  set_up_checks(context);
  if (settings_.fast && can_route_on(owner.properties())) set_up_routing(context);
  return &context;
}

GpuContext* GpuContexts::for_intercepted(const Call& call) {
  const bool is_needed = settings_.fast || users_.timer.wants_every_call() ||
                         users_.policy.default_level() != CheckLevel::off;
  if (!is_needed || call.operation.memory() == Memory::host) return nullptr;
  const Result<GpuContext*> context = current();
  if (!context.ok()) say_once(text("GPU calls are only counted: {}", context.status().message()));
  return context.ok() ? *context : nullptr;
}

// No call can still be using a destroyed context. Its entry stays, because a thread may remember
// it.
void GpuContexts::release_destroyed() {
  const std::lock_guard polling(polling_mutex_);
  for (GpuContext* context : all()) {
    if (!context->check_pool || !context->device->is_destroyed()) continue;
    users_.collector.remove_pool(*context->check_pool);
    users_.timer.abandon(context->stopwatch.get());
    context->check_pool.reset();
    context->device->discard_mapped_memory();
  }
}

std::vector<GpuContext*> GpuContexts::all() {
  const std::lock_guard lock(contexts_mutex_);
  std::vector<GpuContext*> contexts;
  contexts.reserve(contexts_.size());
  for (auto& [device, context] : contexts_) contexts.push_back(&context);
  return contexts;
}

void GpuContexts::set_up_checks(GpuContext& context) {
  const uint32_t kinds_to_capture = users_.publisher.kinds_to_capture();
  const int64_t capture_mb =
      kinds_to_capture != 0 ? std::min(settings_.capture_mb, settings_.gpu_capture_mb) : 0;
  auto pool = GpuCheckPool::create(
      *context.device, {.device_bytes = settings_.gpu_check_mb * kMiB,
                        .capture_bytes = capture_mb * kMiB,
                        .hold_ms = users_.policy.watching() ? settings_.gpu_hold_ms : 0});
  if (pool.ok()) {
    context.check_pool = std::move(*pool);
    context.check_pool->set_kinds_to_capture(kinds_to_capture);
    users_.collector.add_pool(*context.check_pool);
  } else {
    say_once(text("GPU calls are not checked: {}", pool.status().message()));
  }
  if (!users_.timer.keeps_files()) return;
  auto stopwatch = GpuStopwatch::create(*context.device, settings_.hash);
  if (stopwatch.ok()) context.stopwatch = std::move(*stopwatch);
  if (!stopwatch.ok()) say_once(text("GPU calls are not timed: {}", stopwatch.status().message()));
}

void GpuContexts::set_up_routing(GpuContext& context) {
  if (settings_.scratch_mb > 0) {
    auto scratch = GpuScratch::reserve(*context.device, settings_.scratch_mb * kMiB);
    if (scratch.ok()) context.scratch = std::move(*scratch);
    if (!scratch.ok()) say_once(text("--fast will gain less: {}", scratch.status().message()));
  }
  Limits limits = limits_from(settings_);
  limits.gpu = context.device;
  limits.workspace_bytes = context.scratch ? context.scratch->bytes() : 0;
  context.router = std::make_unique<Router>(limits, users_.tuning);
  context.adapter = adapter_for(*context.device);
}

adapt::Adapter* GpuContexts::adapter_for(const Device& current) {
  if (!adapt::is_on(settings_)) return nullptr;
  const Device& gpu = current.owner();
  const std::lock_guard lock(adapters_mutex_);
  const auto [entry, is_new] = adapters_.try_emplace(&gpu);
  if (!is_new) return entry->second.get();
  const ContextScope scope(&gpu);
  auto adapter = adapt::Adapter::create(gpu, settings_);
  if (adapter.ok()) entry->second = std::move(*adapter);
  if (!adapter.ok())
    say_once(text("calls will not adapt to the free SMs: {}", adapter.status().message()));
  return entry->second.get();
}

void GpuContexts::block(const Plan& plan) {
  const std::scoped_lock lock(contexts_mutex_, adapters_mutex_);
  for (const auto& [device, context] : contexts_) {
    if (context.router) context.router->block(&plan);
  }
  for (const auto& [device, adapter] : adapters_) {
    if (adapter) adapter->block(plan);
  }
}

void GpuContexts::report_errors(const CallRecord* launching) {
  const std::lock_guard polling(polling_mutex_);
  if (polling_stopped_) return;
  for (GpuContext* context : all()) {
    const std::optional<FatalError> error = context->errors->poll();
    if (!error) continue;
    std::vector<CallRecord> calls = users_.collector.abandon(*context->device);
    if (launching != nullptr && launching->gpu == context->device) calls.push_back(*launching);
    users_.timer.abandon(context->stopwatch.get());
    if (users_.policy.watching()) say_within({"gpu-error", 8}, in_flight_text(*error, calls));
  }
}

void GpuContexts::stop_polling() {
  const std::lock_guard lock(polling_mutex_);
  polling_stopped_ = true;
}

}  // namespace tg
