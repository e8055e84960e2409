// The runtime's door for the preload library.
#include <atomic>

#include "backends/native.h"
#include "intercept/translate.h"
#include "platform/log.h"
#include "platform/process.h"
#include "runtime/runtime.h"

namespace tg {
namespace {

MadeTranslator make_translator(const Symbol& symbol, const void* function) {
  const Result<Library> library = Library::holding(function);
  TG_TRY(library);
  if (symbol.is_blas()) return blas_translator(symbol, *library);
  return symbol.family == Family::cublas_lt ? cublaslt_translator(symbol, *library)
                                            : cublas_translator(symbol, *library);
}

// One function of one library. A process may hold several BLASes.
struct Target {
  Target(const Symbol& symbol, const void* address)
      : function(address), translator(make_translator(symbol, address)) {}

  const void* function;
  MadeTranslator translator;
  std::shared_ptr<const Plan> native = std::make_shared<NativePlan>([this] {
    return translator.ok() ? (*translator)->identity() : Identity{"an unknown library", ""};
  });
  StandIn stand_in = [this](const Problem& problem, const Limits& limits) {
    return (*translator)->stand_in(problem, limits);
  };
  const Target* next = nullptr;
};

// Lock-free, so that a fork cannot strand it. A race may add a target twice, which does no harm.
std::array<std::atomic<const Target*>, kSymbols.size()> targets;

const Target* known_target(const truegemm_frame& frame) {
  const Target* known = targets[frame.symbol].load(std::memory_order_acquire);
  while (known != nullptr && known->function != frame.function) known = known->next;
  return known;
}

const Target* add_target(const truegemm_frame& frame) {
  std::atomic<const Target*>& list = targets[frame.symbol];
  auto* target = new Target(kSymbols[frame.symbol], frame.function);
  // So that a glance finds the name made.
  target->native->kernel_name();
  target->next = list.load();
  while (!list.compare_exchange_weak(target->next, target)) continue;
  return target;
}

class InterceptedCall final : public OriginalCall {
 public:
  explicit InterceptedCall(truegemm_frame& frame)
      : frame_(frame), symbol_(kSymbols[frame.symbol]) {}

  // Each group's check begins inside the one before it, so all have begun when the library runs.
  Status forward() override {
    if (next_group_ < nested_groups_) watch_group();
    if (!done_) unobserved_.observed([this] { forward_frame(frame_); });
    done_ = true;
    const auto status = static_cast<int32_t>(frame_.result);
    if (symbol_.is_blas() || status == 0) return {};
    return {Code::device_error, text("{} returned status {}", symbol_.label, status)};
  }

  void handle(const Target* known, const std::optional<Admission>& admission) {
    target_ = known != nullptr ? known : add_target(frame_);
    Call call = new_call();
    call.admission = admission;
    Status translated = translate(0, call);
    const int64_t groups = translated.ok() ? (*target_->translator)->groups(Arguments(frame_)) : 1;
    for (int64_t group = 1; group < groups && translated.ok(); ++group) {
      Call other = new_call();
      translated = translate(group, other);
    }
    if (!translated.ok()) {
      Runtime::get().pass(call, *target_->native, translated);
      if (!symbol_.is_blas()) static_cast<void>(forward());
      return;
    }
    groups == 1 ? Runtime::get().watch(call, target_->native) : watch_groups(groups);
    done_ = true;
  }

  bool done() const { return done_; }

 private:
  Call new_call() {
    return {.routine = symbol_.label,
            .queue = {.original = this},
            .routable = symbol_.routable(),
            .native = &target_->stand_in,
            .caller = frame_.caller};
  }

  Status translate(int64_t group, Call& call) const {
    TG_TRY(target_->translator);
    return (*target_->translator)->translate(Arguments(frame_, group), call);
  }

  // Each counts as a call. Checks in one GPU stream share their memory and cannot nest, so there
  // they all come after the library has run.
  void watch_groups(int64_t groups) {
    constexpr int64_t kDeepest = 32;  // For a small stack.
    nested_groups_ = symbol_.is_blas() ? std::min(groups, kDeepest) : 0;
    static_cast<void>(forward());
    while (next_group_ < groups) watch_group();
  }

  void watch_group() {
    Call call = new_call();
    call.one_of_several = true;
    Status status = translate(next_group_++, call);
    if (done_ && call.gemm.operands.beta.may_be_nonzero())
      status = unsupported("a group's C was overwritten before it could be read");
    status.ok() ? Runtime::get().watch(call, target_->native)
                : Runtime::get().pass(call, *target_->native, status);
  }

  Unobserved unobserved_;
  truegemm_frame& frame_;
  const Symbol& symbol_;
  const Target* target_ = nullptr;
  int64_t next_group_ = 0;
  int64_t nested_groups_ = 0;
  bool done_ = false;
};

// Out of line, so that a call which sampling leaves out pays nothing for it.
[[gnu::noinline]] bool intercept(truegemm_frame& frame, const Target* target,
                                 const std::optional<Admission>& admission) {
  InterceptedCall call(frame);
  try {
    call.handle(target, admission);
  } catch (const std::exception&) {
    // Out of memory, in practice, so the message needs none.
    static std::atomic<bool> said = false;
    if (!said.exchange(true)) write_all(2, "truegemm: out of memory; a call went unchecked\n");
  }
  return call.done();
}

}  // namespace
}  // namespace tg

uint64_t truegemm_drain_for_preload_v1() {
  tg::Runtime* runtime = tg::Runtime::existing();
  if (runtime == nullptr) return 0;
  const tg::Unobserved unobserved;
  runtime->drain(static_cast<double>(runtime->settings().exit_wait_s));
  return runtime->ledger().first_nan();
}

int truegemm_intercept_v1(truegemm_frame* frame) {
  tg::Runtime* runtime = tg::Runtime::existing();
  const tg::Target* target = tg::known_target(*frame);
  std::optional<tg::Admission> admission;
  tg::Glance glance;
  if (runtime != nullptr && runtime->glances() && target != nullptr && target->translator.ok() &&
      (*target->translator)->glance(tg::Arguments(*frame), glance)) {
    admission =
        runtime->admit_at_a_glance(tg::kSymbols[frame->symbol].label, glance, *target->native);
    if (admission && admission->level == tg::CheckLevel::off) return TRUEGEMM_FORWARD_AS_ONE_CALL;
  }
  return tg::intercept(*frame, target, admission) ? TRUEGEMM_DONE : TRUEGEMM_FORWARD;
}
