#include "intercept/preload/thunks.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "intercept/preload/enter.h"
#include "intercept/symbols.h"

namespace tg {
namespace {

struct Binding {
  std::atomic<void*> function;  // It is written last, and publishes the binding.
  int symbol;
};

// The binding of the thunk that this thread has just entered.
thread_local const Binding* entered __attribute__((tls_model("initial-exec"))) = nullptr;

// It may read stack words beyond the routine's arguments. Those belong to its callers' frames.
template <typename Result>
[[gnu::noinline]] Result enter_bound(double real0, double real1, TG_WORDS(uint64_t)) {
  truegemm_frame frame{entered->symbol,
                       std::is_same_v<Result, RealResult>,
                       false,
                       entered->function.load(std::memory_order_acquire),
                       __builtin_return_address(0),
                       {real0, real1},
                       {TG_WORDS()},
                       {}};
  const int answer = pass_to_runtime(frame);
  if (answer != TRUEGEMM_DONE) forward_frame(frame);
  if (answer == TRUEGEMM_FORWARD_AS_ONE_CALL) end_forwarded_call();
  return result_of<Result>(frame);
}

// The thunks of the functions that return a Result.
template <typename Result, size_t kCount>
class Thunks {
 public:
  static void* bind(int symbol, void* function) {
    const auto holds = [&](const Binding& binding) {
      return binding.function.load(std::memory_order_acquire) == function &&
             binding.symbol == symbol;
    };
    const size_t used = std::min(taken_.load(), kCount);
    size_t index =
        std::find_if(bindings_.begin(), bindings_.begin() + used, holds) - bindings_.begin();
    if (index == used) {
      // Two threads may each bind a thunk to the same function, which does no harm.
      index = taken_++;
      if (index >= kCount) return nullptr;
      bindings_[index].symbol = symbol;
      bindings_[index].function.store(function, std::memory_order_release);
    }
    return address_of(index, std::make_index_sequence<kCount>());
  }

 private:
  template <size_t kIndex>
  static Result thunk(double real0, double real1, TG_WORDS(uint64_t)) {
    entered = &bindings_[kIndex];
    return enter_bound<Result>(real0, real1, TG_WORDS());
  }

  template <size_t... kIndex>
  static void* address_of(size_t index, std::index_sequence<kIndex...> /*all*/) {
    static constexpr decltype(&thunk<0>) kEntries[] = {thunk<kIndex>...};
    return reinterpret_cast<void*>(kEntries[index]);
  }

  static inline std::array<Binding, kCount> bindings_;
  static inline std::atomic<size_t> taken_ = 0;
};

}  // namespace

// There are enough for a program that looks up every name in two libraries.
void* thunk_for(int symbol, void* function) {
  return kSymbols[symbol].returns_real() ? Thunks<RealResult, 128>::bind(symbol, function)
                                         : Thunks<uint64_t, 1536>::bind(symbol, function);
}

}  // namespace tg
