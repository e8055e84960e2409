// Finds the lines of Python from which this thread called us.
#pragma once

#include <array>
#include <cstddef>

namespace tg {

// Its strings last as long as the process.
struct PythonLine {
  const char* file = nullptr;  // Null if the thread is not running Python.
  int line = 0;
  const char* function = "";
};

struct PythonStack {
  static constexpr size_t kMostLines = 8;

  std::array<PythonLine, kMostLines> lines;  // Innermost first.
  size_t count = 0;
};

// Returns the innermost lines that are not in an installed package, or else the innermost of all.
// It needs no GIL, because a thread's own frames do not change while it is inside our call.
PythonStack python_stack(size_t most = PythonStack::kMostLines);

}  // namespace tg
