// The C API: each function converts, calls and returns a status. Exceptions stop here.
#include <truegemm/truegemm.h>

#include "runtime/describe.h"
#include "runtime/environment.h"
#include "runtime/runtime.h"
#include "select/choose.h"

struct truegemm_plan {
  tg::Problem problem;
  tg::Choice choice;
  std::optional<tg::CheckLevel> checks;  // Or else the settings decide.
  const tg::Gpu* gpu = nullptr;
  tg::GpuContext* checker = nullptr;
};

namespace tg {
namespace {

// The structs' sizes in version 1, which every later version accepts.
constexpr size_t kFirstProblemSize = 216;
constexpr size_t kFirstOptionsSize = 48;
constexpr size_t kFirstArgumentsSize = 128;
constexpr size_t kFirstFindingSize = 584;

// Plain storage: it must survive the thread's destructors, and need no memory to report none.
thread_local std::array<char, 512> last_error;

truegemm_status fail(Code code, std::string_view message) {
  last_error[message.copy(last_error.data(), last_error.size() - 1)] = '\0';
  return static_cast<truegemm_status>(code);
}

template <typename Work>
truegemm_status guarded(Work work) {
  try {
    const Status status = work();
    return status.ok() ? TRUEGEMM_OK : fail(status.code(), status.message());
  } catch (const std::bad_alloc&) {
    return fail(Code::out_of_memory, "out of host memory");
  } catch (const std::exception& error) {
    return fail(Code::internal, error.what());
  }
}

Result<Problem> read_problem(const truegemm_problem* given) {
  const auto problem = read_struct<kFirstProblemSize>(given, truegemm_default_problem(), "problem");
  TG_TRY(problem);
  return describe(*problem);
}

Result<truegemm_options> read_options(const truegemm_options* given) {
  if (given == nullptr) return truegemm_default_options();
  auto options = read_struct<kFirstOptionsSize>(given, truegemm_default_options(), "options");
  TG_TRY(options);
  TG_TRY(check_enum("options.checks", options->checks, TRUEGEMM_CHECKS_VERIFY));
  TG_TRY(check_enum("options.stream_k", options->stream_k, TRUEGEMM_STREAM_K_OFF));
  TG_TRY(check_enum("options.uniform_order", options->uniform_order, 1));
  TG_TRY(check_enum("options.dynamic_tiles", options->dynamic_tiles, 1));
  if (options->reserved != 0) return unsupported("options.reserved is not 0");
  if (options->sm_count_target < 0) return invalid("options.sm_count_target is negative");
  return options;
}

Result<Call> read_call(const Problem& problem, const truegemm_arguments* given) {
  const auto arguments =
      read_struct<kFirstArgumentsSize>(given, truegemm_default_arguments(), "arguments");
  TG_TRY(arguments);
  return describe(problem, *arguments);
}

Result<truegemm_plan> make_plan(const Problem& problem, const truegemm_options& options,
                                bool may_measure = true) {
  Runtime& runtime = Runtime::get();
  truegemm_plan plan{.problem = problem, .choice = {}};
  if (options.checks != TRUEGEMM_CHECKS_DEFAULT)
    plan.checks = static_cast<CheckLevel>(options.checks - TRUEGEMM_CHECKS_OFF);
  const bool checked = plan.checks.value_or(runtime.default_checks()) != CheckLevel::off;
  if (problem.memory == Memory::device) {
    const Result<const Gpu*> gpu = Gpu::current();
    TG_TRY(gpu);
    plan.gpu = *gpu;
    if (checked) {
      const Result<GpuContext*> checker = runtime.gpu_context();
      TG_TRY(checker);
      plan.checker = *checker;
    }
  }
  Limits limits = limits_from(runtime.settings());
  limits.gpu = plan.gpu;
  limits.workspace_bytes = options.workspace_limit;
  limits.sm_count_target = options.sm_count_target;
  if (options.stream_k != TRUEGEMM_STREAM_K_AUTO)
    limits.stream_k = static_cast<StreamK>(options.stream_k);
  limits.uniform_order = options.uniform_order != 0;
  limits.dynamic = options.dynamic_tiles != 0;
  limits.checked = checked && (plan.checks || limits.checked);
  const bool free_to_tune =
      options.backend == nullptr && options.stream_k == TRUEGEMM_STREAM_K_AUTO;
  const Result<Choice> choice =
      free_to_tune ? runtime.tuning().choose_for({problem, limits, nullptr, may_measure})
                   : choose(problem, limits, options.backend != nullptr ? options.backend : "");
  TG_TRY(choice);
  plan.choice = *choice;
  return plan;
}

Status run(const truegemm_plan& plan, const Call& call) {
  const ContextScope scope(plan.gpu);
  return Runtime::get().execute(call, plan.choice.plan, plan.checks, plan.checker);
}

}  // namespace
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
    return tg::run(*plan, *call);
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
    const auto made = tg::make_plan(*described, *chosen);
    TG_TRY(made);
    // So that a launch finds the name made.
    made->choice.plan->kernel_name();
    *plan = new truegemm_plan(*made);
    return {};
  });
}

void truegemm_plan_destroy(truegemm_plan* plan) { delete plan; }

size_t truegemm_plan_workspace(const truegemm_plan* plan) {
  return plan != nullptr ? plan->choice.plan->workspace_bytes() : 0;
}

const char* truegemm_plan_backend(const truegemm_plan* plan) {
  return plan != nullptr ? plan->choice.backend->name.data() : "";
}

truegemm_status truegemm_launch(const truegemm_plan* plan, const truegemm_arguments* arguments) {
  return guarded([&]() -> Status {
    if (plan == nullptr) return invalid("plan is NULL");
    const auto call = tg::read_call(plan->problem, arguments);
    TG_TRY(call);
    return tg::run(*plan, *call);
  });
}

truegemm_status truegemm_poll_finding(truegemm_finding* finding, int* found) {
  return guarded([&]() -> Status {
    if (found == nullptr) return invalid("found is NULL");
    *found = 0;
    if (finding == nullptr) return invalid("finding is NULL");
    const size_t size = finding->struct_size;
    if (size < tg::kFirstFindingSize) {
      return invalid("finding.struct_size is {}; start from truegemm_default_finding()", size);
    }
    std::optional<truegemm_finding> oldest = Runtime::get().ledger().mailbox().take();
    if (!oldest) return {};
    oldest->struct_size = size;
    std::memcpy(finding, &*oldest, std::min(size, sizeof *oldest));
    *found = 1;
    return {};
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
