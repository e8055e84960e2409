// libtruegemm_preload.so. It is in every process of a job, shells and compilers too, so it does
// nothing until the first GEMM and needs only libc. Then it loads libtruegemm.so from beside
// itself.
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "intercept/frame.h"
#include "intercept/preload/resolve.h"
#include "intercept/symbols.h"
#include "platform/hipblaslt.h"

namespace tg {
namespace {

using Hook = int (*)(truegemm_frame*);

// Libraries call themselves (cblas_dgemm calls dgemm_), and only the outermost call counts.
thread_local bool in_call __attribute__((tls_model("initial-exec"))) = false;

std::atomic<void*> runtime = nullptr;

int only_forward(truegemm_frame* /*frame*/) { return 0; }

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
  if (!any_setting()) return only_forward;
  Dl_info self{};
  char folder[PATH_MAX] = ".";
  // The loader's record of our folder is absolute, even if LD_PRELOAD was not.
  dladdr(reinterpret_cast<const void*>(&load_runtime), &self);
  if (void* own = dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD))
    dlinfo(own, RTLD_DI_ORIGIN, folder);
  char path[PATH_MAX + 32];
  std::snprintf(path, sizeof path, "%s/%s", folder, TG_RUNTIME_FILE);
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* hook = library != nullptr ? dlsym(library, "truegemm_intercept_v1") : nullptr;
  runtime = library;
  if (hook != nullptr) return reinterpret_cast<Hook>(hook);
  dprintf(STDERR_FILENO, "truegemm: calls are forwarded unchecked: %s\n", dlerror());
  return only_forward;
}

Hook hook() {
  // Threads that race here load the same library and find the same function.
  static std::atomic<Hook> loaded = nullptr;
  if (const Hook known = loaded.load(std::memory_order_acquire)) return known;
  const int error = errno;
  loaded = load_runtime();
  errno = error;
  return loaded;
}

// Reads only as many words as the routine has, so nothing beyond the caller's arguments is touched.
uint64_t enter(SymbolIndex index, const void* return_address, double real0, double real1,
               va_list words) {
  const int symbol = static_cast<int>(index);
  truegemm_frame frame{symbol, resolve(symbol, return_address), {real0, real1}, {}, 0};
  for (int i = 0; i < kSymbols[symbol].words(); ++i) frame.words[i] = va_arg(words, uint64_t);
  if (frame.function == nullptr) {
    // As the dynamic linker would have ended it.
    dprintf(STDERR_FILENO, "truegemm: the program called %s, which no loaded library defines\n",
            kSymbols[symbol].name);
    _exit(127);
  }
  bool handled = false;
  if (!in_call) {
    in_call = true;
    handled = hook()(&frame) != 0;
    in_call = false;
  }
  if (!handled) forward_frame(frame);
  return frame.result;
}

}  // namespace
}  // namespace tg

// Waits for the verdicts of the GPU calls so far. Returns the first call that gave a NaN, or 0.
extern "C" __attribute__((visibility("default"))) uint64_t truegemm_check_numerics_drain() {
  void* drain =
      tg::runtime != nullptr ? dlsym(tg::runtime, "truegemm_drain_for_preload_v1") : nullptr;
  return drain != nullptr ? reinterpret_cast<uint64_t (*)()>(drain)() : 0;
}

#define TG_EXPORT(name, ...)                                                                  \
  extern "C" __attribute__((visibility("default"))) uint64_t name(double real0, double real1, \
                                                                  ...) {                      \
    va_list words;                                                                            \
    va_start(words, real1);                                                                   \
    const uint64_t result =                                                                   \
        tg::enter(tg::SymbolIndex::name, __builtin_return_address(0), real0, real1, words);   \
    va_end(words);                                                                            \
    return result;                                                                            \
  }
TG_SYMBOLS(TG_EXPORT)
