// The C API: each function converts, calls and returns a status. Exceptions stop here.
#include <truegemm/truegemm.h>

#include "runtime/api_structs.h"
#include "runtime/controls.h"
#include "runtime/environment.h"
#include "runtime/guarded.h"
#include "runtime/runtime.h"
#include "select/choose.h"

struct truegemm_plan {
  tg::Problem problem;
  tg::Choice choice;
  std::optional<tg::CheckLevel> checks;  // Or else the settings decide.
  const tg::Gpu* gpu = nullptr;
  tg::GpuContext* checker = nullptr;
  std::string explanation;
  size_t workspace_bytes = 0;
  // For the adaptive mode.
  tg::adapt::Adapter* adapter = nullptr;
  tg::Limits limits;
  std::string_view only_backend;
};

namespace tg {
namespace {

constexpr size_t kFirstOptionsSize = 56;

// Plain storage: it must survive the thread's destructors, and need no memory to report none.
thread_local std::array<char, 1024> last_error;

Result<truegemm_options> read_options(const truegemm_options* given) {
  if (given == nullptr) return truegemm_default_options();
  auto options = read_struct<kFirstOptionsSize>(given, truegemm_default_options(), "options");
  TG_TRY(options);
  TG_TRY(check_enum("options.checks", options->checks, TRUEGEMM_CHECKS_VERIFY));
  TG_TRY(check_enum("options.stream_k", options->stream_k, TRUEGEMM_STREAM_K_OFF));
  TG_TRY(check_enum("options.uniform_order", options->uniform_order, 1));
  TG_TRY(check_enum("options.dynamic_tiles", options->dynamic_tiles, 1));
  TG_TRY(check_enum("options.deterministic", options->deterministic, 1));
  if (options->solution < -1 || (options->solution >= 0 && options->backend == nullptr))
    return invalid("options.solution is {}; it must be -1, or else come with a backend",
                   options->solution);
  if (options->reserved != 0) return unsupported("options.reserved is not 0");
  if (options->sm_count_target < 0) return invalid("options.sm_count_target is negative");
  return options;
}

// All but the choice.
Result<truegemm_plan> begin_plan(const Problem& problem, const truegemm_options& options) {
  Runtime& runtime = Runtime::get();
  truegemm_plan plan{.problem = problem, .choice = {}};
  if (options.checks != TRUEGEMM_CHECKS_DEFAULT)
    plan.checks = static_cast<CheckLevel>(options.checks - TRUEGEMM_CHECKS_OFF);
  const bool checked = plan.checks.value_or(runtime.default_checks()) != CheckLevel::off;
  if (problem.memory == Memory::device) {
    const Result<const Gpu*> gpu = Gpu::current();
    TG_TRY(gpu);
    plan.gpu = *gpu;
    if (options.sm_count_target == 0 && options.stream_k != TRUEGEMM_STREAM_K_OFF)
      plan.adapter = runtime.adapter_for(**gpu);
    if (checked) {
      const Result<GpuContext*> checker = runtime.gpu_context();
      TG_TRY(checker);
      plan.checker = *checker;
    }
  }
  return plan;
}

Limits limits_for(const truegemm_plan& plan, const truegemm_options& options) {
  const Runtime& runtime = Runtime::get();
  Limits limits = limits_from(runtime.settings());
  current_leaning(runtime.settings()).apply_to(limits);
  limits.gpu = plan.gpu;
  limits.workspace_bytes = options.workspace_limit;
  limits.sm_count_target = options.sm_count_target;
  if (options.stream_k != TRUEGEMM_STREAM_K_AUTO)
    limits.stream_k = static_cast<StreamK>(options.stream_k);
  limits.uniform_order = options.uniform_order != 0;
  limits.deterministic = limits.deterministic || options.deterministic != 0;
  limits.dynamic = options.dynamic_tiles != 0;
  limits.checked = plan.checks ? plan.checks != CheckLevel::off
                               : limits.checked && runtime.default_checks() != CheckLevel::off;
  limits.solution = options.solution;
  return limits;
}

Result<truegemm_plan> make_plan(const Problem& problem, const truegemm_options& options,
                                bool may_measure = true) {
  Result<truegemm_plan> plan = begin_plan(problem, options);
  TG_TRY(plan);
  const Limits& limits = plan->limits = limits_for(*plan, options);
  const bool free_to_tune =
      options.backend == nullptr && options.stream_k == TRUEGEMM_STREAM_K_AUTO;
  const Result<Choice> choice =
      free_to_tune ? Runtime::get().tuning().choose_for({problem, limits, nullptr, may_measure})
                   : choose(problem, limits, options.backend != nullptr ? options.backend : "");
  TG_TRY(choice);
  plan->choice = *choice;
  plan->choice.pinned = choice->pinned || options.solution >= 0;
  if (plan->choice.pinned) plan->limits.solution = choice->solution;
  if (plan->choice.pinned || options.backend != nullptr) plan->only_backend = choice->backend->name;
  plan->workspace_bytes = choice->plan->workspace_bytes();
  return plan;
}

// A plan that will be kept: it starts from the latest hint, with room for those of other hints.
Result<truegemm_plan> make_lasting_plan(const Problem& problem, const truegemm_options& options,
                                        bool may_measure) {
  constexpr size_t kRoomToAdapt = 128 * kMiB;
  Result<truegemm_plan> plan = make_plan(problem, options, may_measure);
  if (!plan.ok() || plan->adapter == nullptr || plan->choice.pinned) return plan;
  Limits hinted = plan->limits;
  if (!hinted.deterministic) hinted.hint = plan->adapter->latest_hint();
  if (hinted.hint.sms != 0) {
    const Result<Choice> choice = choose(problem, hinted, plan->only_backend);
    TG_TRY(choice);
    plan->choice = *choice;
    plan->limits = hinted;
  }
  plan->workspace_bytes = std::min(options.workspace_limit,
                                   std::max(plan->choice.plan->workspace_bytes(), kRoomToAdapt));
  return plan;
}

truegemm_solution solution_of(const Choice& choice) {
  truegemm_solution solution{choice.backend->name.data(),
                             choice.solution,
                             0,
                             choice.plan->workspace_bytes(),
                             choice.plan->predicted_ns() / 1000,
                             {}};
  std::string_view(choice.plan->kernel_name())
      .copy(solution.description, sizeof solution.description - 1);
  return solution;
}

Status run(const truegemm_plan& plan, Call& call, const void* caller) {
  call.caller = caller;
  const ContextScope scope(plan.gpu);
  Limits limits = plan.limits;
  limits.workspace_bytes = std::min(limits.workspace_bytes, call.queue.workspace_bytes);
  adapt::Launch launch(
      plan.adapter, {plan.problem, plan.choice.plan, limits, plan.only_backend, plan.choice.pinned},
      call.queue);
  Status status = Runtime::get().execute(call, launch.plan(), plan.checks, plan.checker);
  if (status.ok()) launch.ran();
  return status;
}

}  // namespace

truegemm_status fail(Code code, std::string_view message) {
  last_error[message.copy(last_error.data(), last_error.size() - 1)] = '\0';
  return static_cast<truegemm_status>(code);
}

}  // namespace tg

using tg::guarded;
using tg::invalid;
using tg::Runtime;
using tg::Status;

const char* truegemm_version() { return TG_VERSION; }

const char* truegemm_status_name(truegemm_status status) {
  constexpr std::array kNames = {
      "ok",           "invalid argument", "unsupported",   "out of memory",
      "device error", "timed out",        "internal error"};
  return static_cast<size_t>(status) < kNames.size() ? kNames[status] : "unknown status";
}

const char* truegemm_last_error() { return tg::last_error.data(); }

truegemm_status truegemm_gemm(truegemm_memory memory, truegemm_type type, truegemm_op op_a,
                              truegemm_op op_b, int64_t m, int64_t n, int64_t k, double alpha,
                              const void* a, int64_t lda, const void* b, int64_t ldb, double beta,
                              void* c, int64_t ldc, void* stream) {
  truegemm_problem problem = truegemm_default_problem();
  problem.m = m;
  problem.n = n;
  problem.k = k;
  problem.memory = memory;
  problem.op_a = op_a;
  problem.op_b = op_b;
  problem.a = {type, TRUEGEMM_COLUMN_MAJOR, lda, 0, 0};
  problem.b = {type, TRUEGEMM_COLUMN_MAJOR, ldb, 0, 0};
  problem.d = {type, TRUEGEMM_COLUMN_MAJOR, ldc, 0, 0};
  truegemm_arguments arguments = truegemm_default_arguments();
  arguments.a = a;
  arguments.b = b;
  arguments.c = arguments.d = c;
  arguments.alpha = alpha;
  arguments.beta = beta;
  arguments.stream = stream;
  return truegemm_matmul(&problem, nullptr, &arguments);
}

truegemm_status truegemm_matmul(const truegemm_problem* problem, const truegemm_options* options,
                                const truegemm_arguments* arguments) {
  const void* caller = __builtin_return_address(0);
  return guarded([&]() -> Status {
    const auto described = tg::read_problem(problem);
    TG_TRY(described);
    auto chosen = tg::read_options(options);
    TG_TRY(chosen);
    auto call = tg::read_call(*described, arguments);
    TG_TRY(call);
    tg::measure_alignment(call->gemm);
    chosen->workspace_limit = std::min(chosen->workspace_limit, call->queue.workspace_bytes);
    const bool capturing = described->memory == tg::Memory::device &&
                           tg::cuda::load_driver().ok() && tg::is_capturing(call->queue.stream);
    const auto plan = tg::make_plan(call->gemm.problem, *chosen, !capturing);
    TG_TRY(plan);
    return tg::run(*plan, *call, caller);
  });
}

truegemm_status truegemm_plan_create(const truegemm_problem* problem,
                                     const truegemm_options* options, truegemm_plan** plan) {
  return guarded([&]() -> Status {
    if (plan == nullptr) return invalid("plan is NULL");
    *plan = nullptr;
    const auto described = tg::read_problem(problem);
    TG_TRY(described);
    const auto chosen = tg::read_options(options);
    TG_TRY(chosen);
    const auto made = tg::make_lasting_plan(*described, *chosen, true);
    TG_TRY(made);
    // So that a launch finds the name made.
    made->choice.plan->kernel_name();
    *plan = new truegemm_plan(*made);
    (*plan)->explanation =
        tg::explanation(made->problem, made->choice.plan.get(), made->choice.why);
    return {};
  });
}

void truegemm_plan_destroy(truegemm_plan* plan) { delete plan; }

size_t truegemm_plan_workspace(const truegemm_plan* plan) {
  return plan != nullptr ? plan->workspace_bytes : 0;
}

const char* truegemm_plan_backend(const truegemm_plan* plan) {
  return plan != nullptr ? plan->choice.backend->name.data() : "";
}

const char* truegemm_plan_explain(const truegemm_plan* plan) {
  return plan != nullptr ? plan->explanation.c_str() : "";
}

truegemm_status truegemm_list_solutions(const truegemm_problem* problem,
                                        const truegemm_options* options,
                                        truegemm_solution* solutions, size_t capacity,
                                        size_t* count) {
  return guarded([&]() -> Status {
    if (count == nullptr) return invalid("count is NULL");
    *count = 0;
    if (solutions == nullptr && capacity > 0) return invalid("solutions is NULL");
    const auto described = tg::read_problem(problem);
    TG_TRY(described);
    const auto chosen = tg::read_options(options);
    TG_TRY(chosen);
    const auto best = tg::make_lasting_plan(*described, *chosen, false);
    TG_TRY(best);
    std::vector<tg::Choice> all = tg::solutions_for(*described, best->limits);
    const tg::Choice& first = best->choice;
    std::erase_if(all, [&](const tg::Choice& other) {
      return other.backend == first.backend ? other.solution == first.solution
                                            : chosen->backend != nullptr;
    });
    all.insert(all.begin(), first);
    *count = all.size();
    if (capacity == 0) return {};
    all.resize(std::min(capacity, all.size()));
    std::ranges::transform(all, solutions, tg::solution_of);
    solutions->workspace_bytes = best->workspace_bytes;
    return {};
  });
}

truegemm_status truegemm_launch(const truegemm_plan* plan, const truegemm_arguments* arguments) {
  const void* caller = __builtin_return_address(0);
  return guarded([&]() -> Status {
    if (plan == nullptr) return invalid("plan is NULL");
    auto call = tg::read_call(plan->problem, arguments);
    TG_TRY(call);
    return tg::run(*plan, *call, caller);
  });
}

truegemm_status truegemm_poll_finding(truegemm_finding* finding, int* found) {
  return guarded([&] {
    return tg::write_finding(finding, found,
                             [] { return Runtime::get().ledger().mailbox().take(); });
  });
}

truegemm_status truegemm_set_finding_callback(truegemm_finding_callback callback, void* user) {
  return guarded([&]() -> Status {
    Runtime::get().ledger().mailbox().set_callback(callback, user);
    return {};
  });
}

truegemm_status truegemm_drain(double timeout_seconds) {
  return guarded([&]() -> Status {
    if (!(timeout_seconds >= 0)) return invalid("timeout_seconds is {}", timeout_seconds);
    const size_t left = Runtime::get().drain(timeout_seconds);
    if (left == 0) return {};
    return {tg::Code::timed_out, tg::text("{} still had no verdict", tg::counted(left, "call"))};
  });
}
