#include "runtime/runtime.h"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>

#include "check/gpu_check.h"
#include "core/random.h"
#include "platform/log.h"
#include "platform/process.h"
#include "record/run_folder.h"

namespace tg {
namespace {

std::atomic<Runtime*> current = nullptr;
std::mutex creating;

// Read once, so that a forked child joins its parent's run.
const Settings& process_settings() {
  static const Settings& settings = *[] {
    ParsedSettings parsed = environment_settings();
    // `truegemm run` has given these warnings already.
    for (const std::string& warning : parsed.warnings) {
      if (!parsed.settings.quiet_exit) say(warning);
    }
    if (parsed.settings.run_id.empty()) parsed.settings.run_id = new_run_id();
    return new Settings(parsed.settings);
  }();
  return settings;
}

}  // namespace

ParsedSettings environment_settings() {
  ParsedSettings parsed = parse_settings(environ);
  for (const auto& [variable, names] :
       {std::pair{"TRUEGEMM_BACKEND", std::vector{parsed.settings.backend}},
        {"TRUEGEMM_DISABLE", split(parsed.settings.disable, ',')}}) {
    for (const std::string& name : names) {
      const Result<const Backend*> backend = find_backend(trimmed(name));
      if (!name.empty() && !backend.ok())
        parsed.warnings.push_back(text("{}: {}", variable, backend.status().message()));
    }
  }
  return parsed;
}

Limits limits_from(const Settings& settings) {
  Limits limits{.threads = static_cast<int>(settings.threads),
                .deterministic = settings.deterministic,
                .checked = !settings.no_check,
                .libraries = settings.libraries,
                .preferred = settings.backend,
                .disabled = settings.disable};
  if (settings.stream_k != "auto")
    limits.stream_k = settings.stream_k == "on" ? StreamK::on : StreamK::off;
  return limits;
}

Runtime& Runtime::get() {
  if (Runtime* runtime = current.load(std::memory_order_acquire)) return *runtime;
  const std::lock_guard lock(creating);
  [[maybe_unused]] static const bool hooked = [] {
    // The parent's runtime may have locks held by threads that the child lacks, so it is abandoned.
    pthread_atfork([] { creating.lock(); }, [] { creating.unlock(); },
                   [] {
                     current = nullptr;
                     creating.unlock();
                   });
    return std::atexit(summarise_at_exit) == 0;
  }();
  if (current == nullptr) current = new Runtime(process_settings());
  return *current;
}

Runtime::Runtime(Settings settings)
    : settings_(std::move(settings)),
      seed_(random_bits(wall_clock_ns(), getpid())),
      watching_(!settings_.out.empty()),
      tuning_(settings_),
      host_router_(limits_from(settings_), tuning_),
      recorder_(settings_),
      collector_(
          [this](const CallRecord& record, const ScanNews& news) { collected(record, news); }) {}

CheckLevel Runtime::default_checks() const {
  return watching() && !settings_.no_check ? CheckLevel::verify : CheckLevel::off;
}

Result<GpuContext*> Runtime::gpu_context() {
  const Result<const Gpu*> gpu = Gpu::current();
  TG_TRY(gpu);
  const std::lock_guard lock(gpu_mutex_);
  const auto [entry, is_new] = gpus_.try_emplace(*gpu);
  GpuContext& context = entry->second;
  if (!is_new) return &context;

  // Registered after CUDA's own handler, so that it runs while the context still lives.
  std::atexit(drain_at_exit);
  context.gpu = *gpu;
  if (auto scanner = GpuScanner::create(**gpu); scanner.ok()) {
    context.scanner = std::move(*scanner);
  } else {
    say_once(text("GPU calls are not checked: {}", scanner.status().message()));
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
  return &context;
}

Status Runtime::execute(const Call& call, const std::shared_ptr<const Plan>& plan,
                        CheckLevel checks, GpuContext* gpu) {
  Status status = run_and_check(call, recorder_.counts().add(Tally::calls), plan, checks, gpu);
  if (!status.ok()) recorder_.counts().add(Coverage::call_failed);
  return status;
}

void Runtime::start_watching(const char* routine, const Plan& native) {
  if (announced_.load(std::memory_order_relaxed)) return;
  watching_ = true;
  if (announced_.exchange(true)) return;
  say(text("watching process {}, from its first {} in {}", getpid(), routine,
           native.identity().library));
}

void Runtime::watch(const Call& call, const std::shared_ptr<const Plan>& native) {
  start_watching(call.routine, *native);
  const uint64_t number = recorder_.counts().add(Tally::calls);
  GpuContext* gpu = nullptr;
  if (call.gemm.problem.memory == Memory::device && (settings_.fast || !settings_.no_check)) {
    const Result<GpuContext*> context = gpu_context();
    if (context.ok()) gpu = *context;
    if (!context.ok()) say_once(text("GPU calls are only counted: {}", context.status().message()));
  }
  if (settings_.fast && try_faster(call, number, gpu)) return;
  if (!run_and_check(call, number, native, default_checks(), gpu).ok()) {
    recorder_.counts().add(Coverage::call_failed);
  }
}

bool Runtime::try_faster(const Call& call, uint64_t number, GpuContext* gpu) {
  Router* router = gpu != nullptr ? gpu->router.get() : nullptr;
  if (call.gemm.problem.memory == Memory::host) router = &host_router_;
  if (router == nullptr) return false;
  const std::shared_ptr<const Plan>& plan =
      router->route({call.gemm.problem, call.sm_count_target, call.native, call.queue.stream});
  if (!plan) return false;
  const bool borrows = plan->workspace_bytes() > call.queue.workspace_bytes;
  const GpuScratch::Lease lease(borrows && gpu != nullptr ? gpu->scratch.get() : nullptr,
                                call.queue.stream);
  Call routed = call;
  if (borrows) {
    if (lease.data() == nullptr) return false;
    routed.queue.workspace = lease.data();
    routed.queue.workspace_bytes = lease.bytes();
  }
  const Status status = run_and_check(routed, number, plan, default_checks(), gpu);
  if (status.ok()) recorder_.counts().add(Tally::routed);
  if (!status.ok())
    say_once(text("a call went back to the program's library: {}", status.message()));
  return status.ok();
}

void Runtime::pass(const char* routine, const Plan& native, const Status& why) {
  start_watching(routine, native);
  recorder_.counts().add(Tally::calls);
  recorder_.counts().add(Coverage::not_understood);
  say_once(text("a {} call is forwarded unchecked: {}", routine, why.message()));
}

Status Runtime::run_and_check(const Call& call, uint64_t number,
                              const std::shared_ptr<const Plan>& plan, CheckLevel checks,
                              GpuContext* gpu) {
  const Problem& problem = call.gemm.problem;
  if (checks == CheckLevel::off) return run_unchecked(call, *plan, Coverage::checks_off);
  if (problem.empty()) return run_unchecked(call, *plan, Coverage::verified);
  CallRecord record{number, wall_clock_ns(), call.routine, problem, plan};
  if (problem.memory == Memory::host) return run_on_host(call, record, checks);
  if (gpu == nullptr || !gpu->scanner) return run_unchecked(call, *plan, Coverage::no_gpu_support);
  return run_on_device(call, std::move(record), checks, *gpu->scanner);
}

Status Runtime::run_unchecked(const Call& call, const Plan& plan, Coverage why) {
  TG_TRY(plan.run(call.gemm.operands, call.queue));
  recorder_.counts().add(why);
  return {};
}

Status Runtime::run_on_host(const Call& call, const CallRecord& record, CheckLevel checks) {
  std::optional<HostCheck> check;
  try {
    check.emplace(call.gemm, checks, random_bits(seed_, record.number),
                  settings_.copy_limit_mb * kMiB);
  } catch (const std::bad_alloc&) {
    return run_unchecked(call, *record.plan, Coverage::no_memory);
  }
  TG_TRY(record.plan->run(call.gemm.operands, call.queue));
  const Verdict verdict = check->finish();
  recorder_.counts().add(verdict.coverage);
  if (verdict.fault) report(record, *verdict.fault);
  return {};
}

Status Runtime::run_on_device(const Call& call, CallRecord record, CheckLevel checks,
                              GpuScanner& scanner) {
  const std::optional<GpuScanner::Slot> slot = scanner.acquire(call.queue.stream);
  if (!slot) return run_unchecked(call, *record.plan, Coverage::no_memory);
  const GpuCheck check(scanner, *slot, call.gemm, *record.plan, call.queue, checks,
                       random_bits(seed_, record.number));
  Status scan = check.before_call();
  Status ran = record.plan->run(call.gemm.operands, check.queue());
  if (ran.ok() && scan.ok()) scan = check.after_call();
  if (ran.ok() && !scan.ok()) {
    say_once(text("a GPU call was not checked: {}", scan.message()));
    recorder_.counts().add(Coverage::no_gpu_support);
  }
  if (!ran.ok() || !scan.ok()) {
    record.plan = nullptr;
    // If even this cannot be launched, the stream is broken and the slot stays out of use.
    if (!check.abandon().ok()) return ran;
  }
  collector_.expect(scanner, check.slot(), std::move(record));
  return ran;
}

void Runtime::collected(const CallRecord& record, const ScanNews& news) {
  Counts& counts = recorder_.counts();
  if (news.first) counts.add(news.coverage);
  if (news.first && news.cleared) counts.add(Tally::cleared);
  counts.add(Tally::graph_replays, news.scans - (news.first ? 1 : 0));
  if (news.faults == 0) return;
  if (news.first_fault) report(record, news.fault);
  counts.add(news.fault.kind, news.faults - (news.first_fault ? 1 : 0));
}

void Runtime::report(const CallRecord& record, const Fault& fault) {
  const Problem& p = record.problem;
  const Identity identity = record.plan->identity();
  const Finding finding{fault,
                        record.number,
                        record.time_ns,
                        record.routine,
                        p.m,
                        p.n,
                        p.k,
                        p.batch,
                        std::string(info(p.d.type).name),
                        identity.library,
                        identity.details};
  if (fault.kind == Kind::wrong_result) bar(record);
  recorder_.record(finding, watching());
  mailbox_.post(finding);
}

void Runtime::bar(const CallRecord& record) {
  if (record.problem.memory == Memory::host) return host_router_.bar(record.plan.get());
  const std::lock_guard lock(gpu_mutex_);
  for (const auto& [gpu, context] : gpus_) {
    if (context.router) context.router->bar(record.plan.get());
  }
}

void Runtime::drain_at_exit() {
  Runtime* runtime = current;
  if (runtime == nullptr || !runtime->watching()) return;
  const int64_t seconds = runtime->settings_.exit_wait_s;
  if (const size_t left = runtime->drain(static_cast<double>(seconds)); left > 0) {
    say_once(text("{} on the GPU had not finished {} s after the program did",
                  counted(left, "call"), seconds));
  }
}

void Runtime::summarise_at_exit() {
  Runtime* runtime = current;
  if (runtime != nullptr && runtime->watching() && !runtime->settings_.quiet_exit) {
    say(runtime->recorder_.summary());
  }
}

}  // namespace tg
