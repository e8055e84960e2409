// Entry points that are each bound to one library's function. A return address cannot tell which
// library a caller of dlsym meant.
#pragma once

namespace tg {

// Null if there are no more.
void* thunk_for(int symbol, void* function);

}  // namespace tg
