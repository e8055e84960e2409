// Finds the compiled code from which this thread called us.
#pragma once

#include <string>
#include <vector>

#include "core/finding.h"

namespace tg {

// Returns this thread's return addresses, outwards from `caller`, which is one of them.
std::vector<const void*> return_addresses(const void* caller, size_t most);

struct CodePlace {
  CodeAddress address;  // Its object is empty if the code is in none.
  std::string symbol;   // The exported function that holds it, as the linker spells it, or empty.
  std::string text;     // For example "libfoo.so (function+0x1c)".
};

// It searches the object's whole symbol table, so keep the result.
CodePlace place_of(const void* address);

}  // namespace tg
