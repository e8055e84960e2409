// Finds the function that a caller would have reached, had we not been preloaded.
#pragma once

namespace tg {

// Null if no library in the process has it.
void* resolve(int symbol, const void* return_address);

// In the dynamic linker's order: the global scope, then the caller's own, which is where Python's
// extensions keep their libraries. Neither of these finds our own export.
void* look_up_in_scope(const char* name, const void* return_address);
void* look_up_anywhere(const char* name);

bool is_ours(const void* function);

}  // namespace tg
