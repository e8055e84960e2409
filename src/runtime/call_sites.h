// Finds out where in the program a bad call was made: the user's lines, and the framework.
//
// A line of Python is read at once, since its file may change before anyone asks for a report. For
// compiled code it keeps only addresses, because resolving them takes another program. What it
// looks up is cached, for a program may give a NaN at every call.
#pragma once

#include <map>

#include "platform/native_stack.h"
#include "runtime/call.h"

namespace tg {

// It is not thread-safe.
class CallSites {
 public:
  // A call on the host must still be on this thread's stack.
  void describe(const CallRecord& record, Finding& finding);

  // Fills in the text of the lines of a stack that came from Python itself.
  void add_sources(Finding& finding) const;
  bool is_in_pytorch(const void* caller);

  // Supplies a source file that exists only in memory, as a notebook's cell does.
  void add_cell(const std::string& file, std::string name, std::string source);

 private:
  struct Cell {
    std::string name;
    std::string source;
  };

  const CodePlace& place(const void* address);
  void add_source(Frame& frame) const;
  const Frame& frame_at(const PythonLine& python);
  std::string_view framework_of(const void* caller);
  std::string pytorch_operator(const void* caller);

  std::map<const void*, CodePlace> places_;
  std::map<const void*, std::string_view> frameworks_;
  std::map<std::tuple<const char*, int, const char*>, Frame> frames_;
  std::map<std::string, Cell> cells_;
};

}  // namespace tg
