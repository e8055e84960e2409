// hipBLASLt's variables are ours too, unless it is there to read them itself. This needs only libc,
// for the preload library.
#pragma once

#include <link.h>

#include <cstring>

namespace tg {

inline bool hipblaslt_is_loaded() {
  const auto visit = [](dl_phdr_info* object, size_t, void*) {
    return std::strstr(object->dlpi_name, "libhipblaslt") != nullptr ? 1 : 0;
  };
  return dl_iterate_phdr(visit, nullptr) != 0;
}

}  // namespace tg
