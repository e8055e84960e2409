// Finds the function that a caller would have reached, had we not been preloaded.
#pragma once

#include <link.h>

#include <climits>
#include <span>

namespace tg {

// Its index in kSymbols, or -1.
int symbol_named(const char* name);

// Null if no library in the process has it.
void* resolve(int symbol, const void* return_address);

// In the dynamic linker's order: the global scope, then the caller's own, which is where Python's
// extensions keep their libraries. Neither of these finds our own export.
void* look_up_in_scope(const char* name, const void* return_address);
void* look_up_anywhere(const char* name);

bool is_ours(const void* function);

// Or else we were opened later, and are in no scope but our own.
bool is_preloaded();

struct LoadedObject {
  char path[PATH_MAX];  // Empty for the program itself.
  ElfW(Addr) base;
  std::span<const ElfW(Phdr)> segments;
};

// False past the last. It gives a copy, because dlopen is not safe inside dl_iterate_phdr.
bool loaded_object(int index, LoadedObject& object);

}  // namespace tg
