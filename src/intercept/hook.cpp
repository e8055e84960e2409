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

  Status forward() override {
    unobserved_.observed([this] { forward_frame(frame_); });
    done_ = true;
    const auto status = static_cast<int32_t>(frame_.result);
    if (symbol_.is_blas() || status == 0) return {};
    return {Code::device_error, text("{} returned status {}", symbol_.label, status)};
  }

  void handle(const Target* known, const std::optional<Admission>& admission) {
    Runtime& runtime = Runtime::get();
    const Target& target = known != nullptr ? *known : *add_target(frame_);
    Call call{.routine = symbol_.label,
              .queue = {.original = this},
              // A library's gemv or syrk is not what the routing rules and the tuner measure.
              .routable = symbol_.routine == Routine::gemm,
              .native = &target.stand_in,
              .admission = admission};
    const Status translated = target.translator.ok()
                                  ? (*target.translator)->translate(Arguments(frame_), call)
                                  : target.translator.status();
    if (translated.ok()) {
      runtime.watch(call, target.native);
      done_ = true;
      return;
    }
    runtime.pass(call, *target.native, translated);
    if (!symbol_.is_blas()) static_cast<void>(forward());
  }

  bool done() const { return done_; }

 private:
  Unobserved unobserved_;
  truegemm_frame& frame_;
  const Symbol& symbol_;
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
