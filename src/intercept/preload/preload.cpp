// The main file of libtruegemm_preload.so, which exports every routine in intercept/symbols.h.
//
// The library is loaded into every process of a job, including shells and compilers. So it needs
// only libc, and does little until the first intercepted call. If the environment has any of our
// settings, it then loads libtruegemm.so from its own folder. Otherwise it only forwards.
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <tuple>
#include <utility>

#include "intercept/preload/enter.h"
#include "intercept/preload/fork_delay.h"
#include "intercept/preload/nesting.h"
#include "intercept/preload/rebind.h"
#include "intercept/preload/resolve.h"
#include "intercept/preload/start_up.h"
#include "intercept/symbols.h"
#include "platform/hipblaslt.h"

namespace tg {
namespace {

using Hook = int (*)(truegemm_frame*);

// The call that is in progress, or that never returned. See nesting.h.
thread_local const truegemm_frame* outer_call __attribute__((tls_model("initial-exec"))) = nullptr;

// Whether that call is of a LAPACK routine, which has no call of its own in progress.
thread_local bool outer_is_lapack __attribute__((tls_model("initial-exec"))) = false;

std::atomic<void*> runtime = nullptr;
// Threads that set it at the same time load the same library, and store the same function.
std::atomic<Hook> loaded = nullptr;

int only_forward(truegemm_frame* /*frame*/) { return TRUEGEMM_FORWARD; }

bool any_setting() {
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const auto starts = [entry](const char* prefix) {
      return std::strncmp(*entry, prefix, std::strlen(prefix)) == 0;
    };
    if (starts("TRUEGEMM_")) return true;
    if ((starts("HIPBLASLT_CHECK_NUMERICS") || starts("HIPBLASLT_LOG_MASK=")) &&
        !hipblaslt_is_loaded())
      return true;
  }
  return false;
}

Hook load_runtime() {
  Dl_info self{};
  // It is on the heap, because this thread's stack may be small.
  auto* path = static_cast<char*>(std::calloc(PATH_MAX + sizeof "/" TG_RUNTIME_FILE, 1));
  if (path == nullptr) return only_forward;
  const ForkDelay delay;
  // The loader's record of our folder is absolute, even if LD_PRELOAD was not.
  dladdr(reinterpret_cast<const void*>(&load_runtime), &self);
  if (void* own = dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD))
    dlinfo(own, RTLD_DI_ORIGIN, path);
  std::memcpy(path + std::strlen(path), "/" TG_RUNTIME_FILE, sizeof "/" TG_RUNTIME_FILE);
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  std::free(path);
  void* hook = library != nullptr ? dlsym(library, "truegemm_intercept_v1") : nullptr;
  runtime = library;
  if (hook != nullptr) return reinterpret_cast<Hook>(hook);
  const char* reason = dlerror();
  if (has_first_stderr())
    dprintf(STDERR_FILENO, "truegemm: calls are forwarded unchecked: %s\n", reason);
  return only_forward;
}

Hook hook() {
  if (const Hook known = loaded.load(std::memory_order_acquire)) return known;
  const int error = errno;
  loaded = any_setting() ? load_runtime() : only_forward;
  errno = error;
  return loaded;
}

// The reference LAPACK spends its time in products, which --fast can route.
[[gnu::noinline]] int pass_from_lapack(truegemm_frame& frame) {
  frame.within_lapack = true;
  outer_is_lapack = false;
  if (hook()(&frame) != TRUEGEMM_DONE) forward_frame(frame);
  outer_is_lapack = true;
  return TRUEGEMM_DONE;
}

}  // namespace

[[gnu::noinline]] int pass_to_runtime(truegemm_frame& frame) {
  if (frame.function == nullptr) frame.function = resolve(frame.symbol, frame.caller).function;
  if (frame.function == nullptr) {
    if (has_first_stderr()) {
      dprintf(STDERR_FILENO, "truegemm: the program called %s, which no loaded library defines\n",
              kSymbols[frame.symbol].name);
    }
    _exit(127);  // The dynamic linker uses this status for an undefined symbol.
  }
  // Libraries call themselves, and only the outermost call counts.
  if (outer_call != nullptr && is_called_within(frame, outer_call))
    return outer_is_lapack && kSymbols[frame.symbol].routable() ? pass_from_lapack(frame)
                                                                : TRUEGEMM_FORWARD;
  outer_call = &frame;
  outer_is_lapack = kSymbols[frame.symbol].is_blas() && is_lapack(kSymbols[frame.symbol].routine);
  const int answer = hook()(&frame);
  if (answer != TRUEGEMM_FORWARD_AS_ONE_CALL) outer_call = nullptr;
  return answer;
}

void end_forwarded_call() { outer_call = nullptr; }

namespace {

template <size_t>
using Word = uint64_t;

// The symbol of the export that this thread has just entered.
thread_local SymbolIndex entered __attribute__((tls_model("initial-exec")));

template <SymbolIndex kSymbol>
using ResultOf =
    std::conditional_t<kSymbols[static_cast<size_t>(kSymbol)].returns_real(), RealResult, uint64_t>;

// The exports with one number of arguments share this body. It reads only that many words, so it
// never touches the stack beyond them.
template <typename Result, size_t... kIndex>
[[gnu::noinline]] Result enter_with(double real0, double real1, Word<kIndex>... words) {
  // The frame is not zeroed, which would take as long as the rest of this function. A callee
  // ignores the words beyond its own arguments.
  truegemm_frame frame;
  frame.symbol = static_cast<int>(entered);
  frame.returns_real = std::is_same_v<Result, RealResult>;
  frame.within_lapack = false;
  frame.function = nullptr;
  frame.caller = __builtin_return_address(0);
  frame.result[0] = 0;  // A call that another backend runs returns this, which means success.
  frame.reals[0] = real0;
  frame.reals[1] = real1;
  ((frame.words[kIndex] = words), ...);
  const int answer = pass_to_runtime(frame);
  if (answer == TRUEGEMM_DONE) return result_of<Result>(frame);
  const Result result = reinterpret_cast<Result (*)(double, double, Word<kIndex>...)>(
      frame.function)(real0, real1, frame.words[kIndex]...);
  if (answer == TRUEGEMM_FORWARD_AS_ONE_CALL) end_forwarded_call();
  return result;
}

template <typename Result, size_t... kIndex>
void* body_for(std::index_sequence<kIndex...> /*words*/) {
  return reinterpret_cast<void*>(&enter_with<Result, kIndex...>);
}

// It is not inlined, so that the exports are short.
[[gnu::noinline]] void* unless_other_function(SymbolIndex symbol, const void* return_address,
                                              void* body) {
  const Resolved resolved = resolve(static_cast<int>(symbol), return_address);
  entered = symbol;
  return resolved.is_routine ? body : resolved.function;
}

// Returns where an export jumps to. An ambiguous name may stand for a function that is no BLAS
// routine. That may have any signature, so it is reached with all the argument registers and the
// stack as they were.
template <SymbolIndex kSymbol>
[[gnu::always_inline]] inline void* destination(const void* return_address) {
  constexpr Symbol kRow = kSymbols[static_cast<size_t>(kSymbol)];
  void* const body = body_for<ResultOf<kSymbol>>(std::make_index_sequence<kRow.words()>());
  if constexpr (kRow.is_ambiguous()) return unless_other_function(kSymbol, return_address, body);
  entered = kSymbol;
  return body;
}

// The export makes a tail call of this type, which leaves the arguments on the stack where they
// are.
using Jump = uint64_t (*)(TG_REALS(double), TG_REGISTER_WORDS(uint64_t));

}  // namespace
}  // namespace tg

// Waits for the verdicts of the GPU calls so far. Returns the first call that gave a NaN, or 0.
extern "C" __attribute__((visibility("default"))) uint64_t truegemm_check_numerics_drain() {
  void* drain =
      tg::runtime != nullptr ? dlsym(tg::runtime, "truegemm_drain_for_preload_v1") : nullptr;
  return drain != nullptr ? reinterpret_cast<uint64_t (*)()>(drain)() : 0;
}

// truegemm.watch() calls this to start intercepting, whether or not the library was preloaded.
// Returns 0 or an errno.
extern "C" __attribute__((visibility("default"))) int truegemm_attach_v1() {
  tg::loaded = tg::load_runtime();
  return tg::rebind_imports();
}

#define TG_EXPORT(name, ...)                                                                     \
  extern "C" __attribute__((visibility("default"))) uint64_t name(TG_REALS(double),              \
                                                                  TG_REGISTER_WORDS(uint64_t)) { \
    void* const next = tg::destination<tg::SymbolIndex::name>(__builtin_return_address(0));      \
    return reinterpret_cast<tg::Jump>(next)(TG_REALS(), TG_REGISTER_WORDS());                    \
  }
TG_SYMBOLS(TG_EXPORT)
