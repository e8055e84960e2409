#include "platform/native_stack.h"

#include <dlfcn.h>
#include <link.h>
#include <unwind.h>

#include <filesystem>

#include "core/text.h"
#include "platform/file.h"

namespace tg {

std::vector<const void*> return_addresses(const void* caller, size_t most) {
  struct Walk {
    const void* caller;
    size_t most;
    int frames_before_caller;
    std::vector<const void*> addresses;
  } walk{caller, most, 0, {}};
  // No exception may pass through the unwinder.
  walk.addresses.reserve(most);
  const auto visit = [](_Unwind_Context* context, void* data) {
    constexpr int kMostOwnFrames = 256;
    Walk& own = *static_cast<Walk*>(data);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto* address = reinterpret_cast<const void*>(_Unwind_GetIP(context));
    if (own.addresses.empty() && address != own.caller)
      return ++own.frames_before_caller < kMostOwnFrames ? _URC_NO_REASON : _URC_END_OF_STACK;
    if (address != nullptr) own.addresses.push_back(address);
    return own.addresses.size() < own.most ? _URC_NO_REASON : _URC_END_OF_STACK;
  };
  _Unwind_Backtrace(visit, &walk);
  return walk.addresses.empty() ? std::vector{caller} : walk.addresses;
}

CodePlace place_of(const void* address) {
  Dl_info info{};
  link_map* object = nullptr;
  if (dladdr1(address, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) == 0 ||
      info.dli_fname == nullptr)
    return {.text = text("{}", address)};
  const std::string symbol = info.dli_sname != nullptr ? info.dli_sname : "";
  const auto* base = static_cast<const char*>(symbol.empty() ? info.dli_fbase : info.dli_saddr);
  // The loader has no path for the executable.
  std::error_code ignored;
  const std::string path = std::filesystem::canonical(
      *object->l_name != '\0' ? object->l_name : "/proc/self/exe", ignored);
  return {{path, reinterpret_cast<uintptr_t>(address) - object->l_addr, modified_ns(path)},
          symbol,
          text("{} ({}+{:#x})", info.dli_fname, symbol, static_cast<const char*>(address) - base)};
}

}  // namespace tg
