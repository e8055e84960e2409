// Finds the function that a caller would have reached, had we not been preloaded.
#pragma once

namespace tg {

// Null if no library in the process has it.
void* resolve(int symbol, const void* return_address);

}  // namespace tg
