// The runtime's door for the preload library.
#include <atomic>

#include "backends/native.h"
#include "intercept/translate.h"
#include "platform/log.h"
#include "platform/process.h"
#include "runtime/runtime.h"

namespace tg {
namespace {

bool is_blas(const Symbol& symbol) {
  return symbol.family == Family::fortran || symbol.family == Family::cblas;
}

MadeTranslator make_translator(const Symbol& symbol, const void* function) {
  const Result<Library> library = Library::holding(function);
  TG_TRY(library);
  if (is_blas(symbol)) return blas_translator(symbol, *library);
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
const Target& target_of(const truegemm_frame& frame) {
  static std::array<std::atomic<const Target*>, kSymbols.size()> lists;
  std::atomic<const Target*>& list = lists[frame.symbol];
  for (const Target* known = list.load(std::memory_order_acquire); known != nullptr;
       known = known->next) {
    if (known->function == frame.function) return *known;
  }
  auto* target = new Target(kSymbols[frame.symbol], frame.function);
  target->next = list.load();
  while (!list.compare_exchange_weak(target->next, target)) continue;
  return *target;
}

class InterceptedCall final : public OriginalCall {
 public:
  explicit InterceptedCall(truegemm_frame& frame)
      : frame_(frame), symbol_(kSymbols[frame.symbol]) {}

  Status forward() override {
    unobserved_.observed([this] { forward_frame(frame_); });
    done_ = true;
    const bool failed = !is_blas(symbol_) && static_cast<int32_t>(frame_.result) != 0;
    return failed ? Status(Code::device_error, {}) : Status();
  }

  void handle() {
    Runtime& runtime = Runtime::get();
    const Target& target = target_of(frame_);
    Result<Call> call = target.translator.ok() ? (*target.translator)->translate(Arguments(frame_))
                                               : Result<Call>(target.translator.status());
    if (call.ok()) {
      call->queue.original = this;
      call->native = &target.stand_in;
      runtime.watch(*call, target.native);
      done_ = true;
      return;
    }
    runtime.pass(symbol_.routine, *target.native, call.status());
    if (!is_blas(symbol_)) static_cast<void>(forward());
  }

  bool done() const { return done_; }

 private:
  Unobserved unobserved_;
  truegemm_frame& frame_;
  const Symbol& symbol_;
  bool done_ = false;
};

}  // namespace
}  // namespace tg

int truegemm_intercept_v1(truegemm_frame* frame) {
  tg::InterceptedCall call(*frame);
  try {
    call.handle();
  } catch (const std::exception&) {
    // Out of memory, in practice, so the message needs none.
    static std::atomic<bool> said = false;
    if (!said.exchange(true)) tg::write_all(2, "truegemm: out of memory; a call went unchecked\n");
  }
  return call.done() ? 1 : 0;
}
