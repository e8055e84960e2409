// Reaches the programs that find their library's functions by dlsym, such as JAX and ctypes.
//
// This library is always optimised and never instrumented: it needs its tail call, and a sanitizer
// calls dlsym before it has started.
#include "intercept/preload/resolve.h"
#include "intercept/preload/thunks.h"
#include "intercept/symbols.h"
#include "platform/real_dlsym.h"

namespace tg {
namespace {

int symbol_named(const char* name) {
  for (size_t i = 0; name != nullptr && i < kSymbols.size(); ++i) {
    const char* own = kSymbols[i].name;
    const char* given = name;
    // Not strcmp, which a sanitizer may replace.
    while (*own != '\0' && *own == *given) ++own, ++given;
    if (*own == *given) return static_cast<int>(i);
  }
  return -1;
}

// This search fails too, and leaves the error for dlerror().
void* not_found(const char* name) {
  real_dlsym()(RTLD_NEXT, name);
  return nullptr;
}

[[gnu::noinline]] void* find_product(void* handle, int symbol, const void* caller) {
  const char* name = kSymbols[symbol].name;
  void* function = real_dlsym()(handle, name);
  if (function == nullptr) return nullptr;
  if (is_ours(function)) {
    // What it would have found without us.
    function = look_up_in_scope(name, handle == RTLD_DEFAULT ? caller : nullptr);
    if (function == nullptr) return not_found(name);
  }
  void* thunk = thunk_for(symbol, function);
  dlerror();
  return thunk != nullptr ? thunk : function;
}

}  // namespace
}  // namespace tg

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" __attribute__((visibility("default"))) void* dlsym(void* handle,
                                                              const char* name) noexcept {
  const int symbol = tg::symbol_named(name);
  if (symbol >= 0 && handle != RTLD_NEXT)
    return tg::find_product(handle, symbol, __builtin_return_address(0));
  // A search of the next objects must not succeed on our export alone.
  if (symbol >= 0 && tg::look_up_anywhere(name) == nullptr) return tg::not_found(name);
  // As a tail call, since the C library takes the scope from the return address.
  return tg::real_dlsym()(handle, name);
}
