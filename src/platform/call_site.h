// Where in the program this thread is.
#pragma once

#include <string>
#include <vector>

namespace tg {

struct PythonLine {
  // Null if the thread runs no Python. It lasts as long as the process.
  const char* file = nullptr;
  int line = 0;
};

// The innermost line that is not in an installed package, or else the innermost of all. It needs no
// GIL, since a thread's own frames stand still while it is in our call.
PythonLine python_line();

// "libfoo.so (function+0x1c)"
std::string address_text(const void* address);

// From the frame that `caller` returns to, outwards.
std::vector<std::string> native_backtrace(const void* caller);

}  // namespace tg
