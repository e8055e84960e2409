#include "runtime/runtime.h"

#include <pthread.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>

#include "check/explain.h"
#include "check/gpu/check.h"
#include "core/formula.h"
#include "core/random.h"
#include "platform/fork_safe_lock.h"
#include "platform/launcher.h"
#include "platform/log.h"
#include "platform/process.h"
#include "platform/threads.h"
#include "record/run_folder.h"
#include "runtime/controls.h"
#include "runtime/environment.h"
#include "select/choose.h"

namespace tg {
namespace {

ForkSafeLock creating;

// Read once, so that a forked child joins its parent's run.
const Settings& process_settings() {
  static const Settings& settings = *[] {
    ParsedSettings parsed = environment_settings();
    // `truegemm run` has given these warnings already.
    for (const std::string& warning : parsed.warnings) {
      if (!parsed.settings.quiet_exit) say(warning);
    }
    std::string& run_id = parsed.settings.run_id;
    if (run_id.empty()) run_id = launcher_run_id();
    run_id = (run_id.empty() ? new_run_id() : run_id) + restart_suffix();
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
      sampler_(settings_, seed_ + 1, steady_ns),
      tuning_(settings_),
      host_router_(limits_from(settings_), tuning_),
      ledger_(settings_, sampler_, forked),
      collector_(
          [this](const CallRecord& record, const ScanNews& news) { collected(record, news); },
          [this] { report_gpu_errors(); }) {}

template <typename WithinBudget>
Admission Runtime::sample(uint64_t number, WithinBudget within_budget) const {
  const CheckLevel full = default_checks();
  if (full == CheckLevel::off) return {number, full};
  if (!sampler_.selects(number)) return {number, CheckLevel::off, Coverage::not_sampled};
  const bool afforded = sampler_.budget() == nullptr || within_budget();
  return {number, afforded ? full : sampler_.least_level(), Coverage::not_sampled};
}

Admission Runtime::admit(const Call& call, const Plan& plan, std::optional<CheckLevel> checks,
                         const GpuContext* gpu) {
  const uint64_t number = ledger_.number(call, plan);
  const Admission admission =
      checks ? Admission{number, *checks}
             : sample(number, [&] { return within_budget(number, call, gpu); });
  const bool selected = admission.level != CheckLevel::off;
  if (selected || ledger_.watching())
    ledger_.open(number, call.routine, {Outline::of(call.gemm.problem), call.algorithm}, plan,
                 selected);
  return admission;
}

std::optional<Admission> Runtime::admit_at_a_glance(const char* routine, const Glance& call,
                                                    const Plan& native) {
  // A context is set up at its first call, even if that one is left out: a later one may come
  // beside a kernel that waits for the host.
  if (call.problem.memory == Memory::device && default_checks() != CheckLevel::off &&
      (known_context() == nullptr || (sampler_.budget() != nullptr && is_capturing(call.stream)))) {
    return std::nullopt;
  }
  const uint64_t number = ledger_.counts().add(Tally::calls);
  const Admission admission =
      sample(number, [&] { return sampler_.budget()->admits(number, call.problem); });
  const bool selected = admission.level != CheckLevel::off;
  // First, or this locked instruction would wait for the history's stores.
  if (!selected) ledger_.counts().add(admission.otherwise);
  ledger_.open(number, routine, call, native, selected);
  return admission;
}

bool Runtime::within_budget(uint64_t number, const Call& call, const GpuContext* gpu) {
  const Problem& p = call.gemm.problem;
  Budget& budget = *sampler_.budget();
  if (gpu == nullptr || !is_capturing(call.queue.stream))
    return budget.admits(number, Outline::of(p));
  // No GPU does much more than this for each byte that it could have moved.
  constexpr double kFlopsPerByte = 250;
  const double call_ns =
      std::max(p.bytes(), p.flops() / kFlopsPerByte) / gpu->gpu->properties().bytes_per_ns;
  return budget.admits_for_good(number, GpuCheck::predicted_ns(*gpu->gpu, p, CheckLevel::verify),
                                call_ns);
}

Status Runtime::execute(const Call& call, const std::shared_ptr<const Plan>& plan,
                        std::optional<CheckLevel> checks, GpuContext* gpu) {
  const Admission admission = admit(call, *plan, checks, gpu);
  if (ledger_.watching()) ledger_.note_problem(call.gemm);
  // The checks assume default rounding, and must not set off the program's traps.
  std::optional<Unobserved> unobserved;
  if (admission.level != CheckLevel::off) unobserved.emplace();
  Status status = run_and_check(call, admission, plan, gpu);
  count_failure(admission.number, status);
  return status;
}

void Runtime::count(Coverage coverage, const Problem& problem) {
  Counts& counts = ledger_.counts();
  counts.add(coverage);
  if (coverage == Coverage::checks_off || coverage == Coverage::not_sampled) return;
  counts.add(info(coverage).checked ? Tally::checked_kiloflops : Tally::unchecked_kiloflops,
             static_cast<uint64_t>(std::ceil(problem.flops() / 1000)));
}

void Runtime::count_failure(uint64_t number, const Status& status) {
  if (status.ok()) return;
  ledger_.counts().add(Coverage::call_failed);
  ledger_.log().failure(number, status);
  if (status.code() == Code::device_error) report_gpu_errors();
}

void Runtime::announce(const char* routine, const Plan& native) {
  if (announced_.load(std::memory_order_relaxed)) return;
  ledger_.start_watching();
  if (announced_.exchange(true)) return;
  glances_ = !settings_.fast && !ledger_.log().logs_calls() &&
             !ledger_.observer().wants_every_call() &&
             (sampler_.samples() || default_checks() == CheckLevel::off);
  if (ledger_.log().counts_on_stderr()) return;
  say(text("watching process {}, from its first {} in {}", getpid(), routine,
           native.identity().library));
}

GpuContext* Runtime::context_for(const Call& call) {
  if (call.gemm.problem.memory == Memory::host ||
      (!settings_.fast && !ledger_.observer().wants_every_call() &&
       default_checks() == CheckLevel::off))
    return nullptr;
  const Result<GpuContext*> context = gpu_context();
  if (!context.ok()) say_once(text("GPU calls are only counted: {}", context.status().message()));
  return context.ok() ? *context : nullptr;
}

void Runtime::watch(const Call& call, const std::shared_ptr<const Plan>& native) {
  announce(call.routine, *native);
  GpuContext* gpu = context_for(call);
  if (call.routable) ledger_.note_problem(call.gemm);
  Router* router = gpu != nullptr ? gpu->router.get() : nullptr;
  if (call.gemm.problem.memory == Memory::host) router = &host_router_;
  if (settings_.fast && call.routable && router != nullptr)
    return run_routed(call, native, *router, gpu);
  run_native(call, native, gpu);
}

void Runtime::run_native(const Call& call, const std::shared_ptr<const Plan>& native,
                         GpuContext* gpu) {
  const Admission admission =
      call.admission ? *call.admission : admit(call, *native, std::nullopt, gpu);
  count_failure(admission.number, run_and_check(call, admission, native, gpu));
}

void Runtime::run_routed(Call call, const std::shared_ptr<const Plan>& native, Router& router,
                         GpuContext* gpu) {
  const Problem& problem = call.gemm.problem;
  const Leaning leaning = current_leaning(settings_);
  const Candidate& best =
      router.route({problem, call.sm_count_target, call.native, call.queue.stream, leaning});
  Limits limits = router.limits_for(call.sm_count_target, leaning);
  const Candidate stay;
  const bool stays =
      call.gemm.operands.beta.may_be_nonzero() && loses_with_c(best.backend, problem, limits);
  const Candidate& route = stays ? stay : best;
  const std::shared_ptr<const Plan>& usual = route.plan ? route.plan : native;
  limits.solution = route.pinned ? route.solution : -1;
  // The scratch memory serves one stream at a time, so an ample workspace of the caller's is
  // better.
  constexpr size_t kAmpleBytes = 16 * kMiB;
  if (call.queue.workspace_bytes >= std::max(kAmpleBytes, usual->workspace_bytes()))
    limits.workspace_bytes = call.queue.workspace_bytes;
  const bool ours = route.backend == "hopper";
  const std::string_view only_backend =
      !route.pinned ? "" : (ours ? "hopper" : TuningEntry::kNative);
  adapt::Launch launch(gpu != nullptr ? gpu->adapter : nullptr,
                       {problem, usual, limits, only_backend, route.pinned}, call.queue);
  const bool routed = launch.plan() != native;
  if (routed && try_faster(call, launch.plan(), gpu)) return launch.ran();
  run_native(call, native, gpu);
  if (!routed) launch.ran();
}

bool Runtime::try_faster(Call& call, const std::shared_ptr<const Plan>& plan, GpuContext* gpu) {
  const bool borrows = plan->workspace_bytes() > call.queue.workspace_bytes;
  const GpuScratch::Lease lease(borrows && gpu != nullptr ? gpu->scratch.get() : nullptr,
                                call.queue.stream);
  Call routed = call;
  routed.algorithm = {};
  if (borrows) {
    if (lease.data() == nullptr) return false;
    routed.queue.workspace = lease.data();
    routed.queue.workspace_bytes = lease.bytes();
  }
  call.admission = admit(routed, *plan, std::nullopt, gpu);
  const Status status = run_and_check(routed, *call.admission, plan, gpu);
  if (status.ok()) ledger_.counts().add(Tally::routed);
  if (!status.ok())
    say_once(text("a call went back to the program's library: {}", status.message()));
  return status.ok();
}

void Runtime::pass(const Call& call, const Plan& native, const Status& why) {
  announce(call.routine, native);
  ledger_.pass(call, native, why);
}

Status Runtime::run_and_check(const Call& call, const Admission& admission,
                              const std::shared_ptr<const Plan>& plan, GpuContext* gpu) {
  const Problem& problem = call.gemm.problem;
  const auto unchecked = [&](Coverage why) {
    return run_unchecked(call, admission.number, *plan, gpu, why);
  };
  if (admission.level == CheckLevel::off) return unchecked(admission.otherwise);
  if (problem.empty()) return unchecked(Coverage::verified);
  CallRecord record{admission.number,
                    wall_clock_ns(),
                    call.routine,
                    call.gemm,
                    plan,
                    call.algorithm,
                    gpu != nullptr ? gpu->gpu : nullptr,
                    call.caller,
                    current_labels()};
  static const int threads = thread_count(static_cast<int>(settings_.threads));
  const CheckOptions options{.level = admission.level,
                             .seed = random_bits(seed_, admission.number),
                             .copy_limit = settings_.copy_limit_mb * kMiB,
                             .must_copy = settings_.repair || grudges_.holds(problem),
                             .repair = settings_.repair,
                             .threads = threads,
                             .may_fuse = true};
  if (problem.memory == Memory::host) return run_on_host(call, record, options);
  if (gpu == nullptr || !gpu->scanner) return unchecked(Coverage::no_gpu_support);
  return run_on_device(call, std::move(record), options, *gpu);
}

Status Runtime::observe(const Call& call, uint64_t number, const Plan& plan, const Queue& queue,
                        GpuContext* gpu) {
  return ledger_.observer().run(call, number, plan, queue,
                                gpu != nullptr ? gpu->stopwatch.get() : nullptr);
}

Status Runtime::run_unchecked(const Call& call, uint64_t number, const Plan& plan, GpuContext* gpu,
                              Coverage why) {
  Status status = observe(call, number, plan, call.queue, gpu);
  if (status.ok()) count(why, call.gemm.problem);
  return status;
}

Status Runtime::run_on_host(const Call& call, const CallRecord& record,
                            const CheckOptions& options) {
  Budget* const budget = options.level == CheckLevel::verify ? sampler_.budget() : nullptr;
  const auto clock = [budget] { return budget != nullptr ? steady_ns() : 0; };
  int64_t spent = -clock();
  std::optional<HostCheck> check;
  try {
    check.emplace(call.gemm, *record.plan, options);
  } catch (const std::bad_alloc&) {
    return run_unchecked(call, record.number, *record.plan, nullptr, Coverage::no_memory);
  }
  spent += clock();
  Queue queue = call.queue;
  queue.reader = check->reader();
  TG_TRY(observe(call, record.number, *record.plan, queue, nullptr));
  spent -= clock();
  const Verdict verdict = check->finish();
  count(verdict.coverage, call.gemm.problem);
  learn(record, verdict);
  verdict.fault ? close_with_fault(record, *check, verdict)
                : ledger_.close(record, verdict, nullptr);
  if (budget != nullptr) budget->spend(spent + clock());
  return {};
}

void Runtime::close_with_fault(const CallRecord& record, const HostCheck& check, Verdict verdict) {
  const Fault& fault = *verdict.fault;
  const bool captures = (ledger_.kinds_to_capture() >> static_cast<int>(fault.kind) & 1) != 0;
  Capture capture{check.gemm(), excerpt_of(check.gemm(), fault.at, settings_.capture_mb * kMiB)};
  if (settings_.repair && fault.kind == Kind::wrong_result) {
    if (captures) capture.keep_output();
    verdict.repaired = check.repair();
    if (verdict.repaired) ledger_.counts().add(Tally::repaired);
  }
  ledger_.close(record, verdict, captures ? &capture : nullptr);
}

Status Runtime::run_on_device(const Call& call, CallRecord record, CheckOptions options,
                              GpuContext& gpu) {
  GpuScanner& scanner = *gpu.scanner;
  const std::optional<GpuScanner::Slot> slot = scanner.acquire(call.queue.stream);
  if (!slot) return run_unchecked(call, record.number, *record.plan, &gpu, Coverage::no_memory);
  record.python = python_line();
  record.overrun = find_overrun(call.gemm);
  const bool verifies_once = options.level == CheckLevel::verify && !slot->captured();
  options.also_sample = verifies_once && gpu.first_calls.take(Outline::of(call.gemm.problem));
  const GpuCheck check(scanner, *slot, call.gemm, *record.plan, call.queue, options);
  Status scan = check.before_call();
  Status ran = observe(call, record.number, *record.plan, check.queue(), &gpu);
  if (ran.ok() && scan.ok()) scan = check.after_call();
  if (ran.ok() && !scan.ok()) {
    say_once(text("a GPU call was not checked: {}", scan.message()));
    count(Coverage::no_gpu_support, call.gemm.problem);
  }
  if (!ran.ok() || !scan.ok()) {
    record.plan = nullptr;
    // If even this cannot be launched, the stream is broken and the slot stays out of use.
    if (!check.abandon().ok()) {
      report_gpu_errors(&record);
      return ran;
    }
  }
  if (sampler_.budget() != nullptr && verifies_once) {
    sampler_.budget()->spend(static_cast<int64_t>(
        GpuCheck::predicted_ns(scanner.gpu(), call.gemm.problem, options.level)));
  }
  record.gemm.operands.c = check.c_after_call();
  collector_.expect(scanner, check.slot(), std::move(record));
  return ran;
}

void Runtime::collected(const CallRecord& record, const ScanNews& news) {
  Counts& counts = ledger_.counts();
  Verdict verdict = news.verdict;
  if (verdict.coverage == Coverage::inputs_changed) verdict.coverage = blame_change(record.gemm);
  if (news.first) count(verdict.coverage, record.gemm.problem);
  if (news.first && news.cleared) counts.add(Tally::cleared);
  counts.add(Tally::graph_replays, news.scans - (news.first ? 1 : 0));
  counts.add(Tally::repaired, news.repairs);
  learn(record, verdict);
  if (!verdict.fault) return ledger_.close(record, verdict, nullptr);
  std::optional<Capture> capture;
  if (news.staged)
    capture.emplace(Capture{record.gemm, news.staged->excerpt, news.staged->tensors});
  ledger_.close(record, verdict, capture ? &*capture : nullptr, news.faults - 1);
  news.scanner.capture_kinds(ledger_.kinds_to_capture());
}

void Runtime::learn(const CallRecord& record, const Verdict& verdict) {
  const Problem& problem = record.gemm.problem;
  if (verdict.needed_c) grudges_.add(problem);
  if (!verdict.fault || verdict.fault->kind != Kind::wrong_result) return;
  if (problem.memory == Memory::host) return host_router_.bar(record.plan.get());
  const std::scoped_lock lock(gpu_mutex_, adapters_mutex_);
  for (const auto& [gpu, context] : gpus_) {
    if (context.router) context.router->bar(record.plan.get());
  }
  for (const auto& [gpu, adapter] : adapters_) {
    if (adapter) adapter->bar(*record.plan);
  }
}

void Runtime::finish_at_exit() {
  if (Runtime* runtime = current_) runtime->ledger_.finish();
}

}  // namespace tg
