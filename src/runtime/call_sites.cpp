#include "runtime/call_sites.h"

#include <algorithm>
#include <charconv>

#include "platform/library.h"
#include "platform/source_text.h"
#include "record/frameworks.h"

namespace tg {
namespace {

constexpr size_t kMostNativeFrames = 8;
// PyTorch's dispatcher puts several frames between an operator and its call of BLAS.
constexpr size_t kDeepestOperator = 32;

// Returns for example "aten::addmm" for the mangled name of at::_ops::addmm::call().
std::string operator_in(std::string_view symbol) {
  constexpr std::string_view kNamespace = "_ZN2at4_ops";
  if (!symbol.starts_with(kNamespace)) return "";
  size_t length = 0;
  const char* name = std::from_chars(symbol.begin() + kNamespace.size(), symbol.end(), length).ptr;
  return text("aten::{}", symbol.substr(name - symbol.begin(), length));
}

// Returns whether the frame only starts the user's code, as pytest's executable or `python -c` may.
bool is_launcher(const Frame& frame) {
  return frame.source.empty() || (frame.function == "<module>" && !frame.file.ends_with(".py") &&
                                  frame.file.find("/bin/") != std::string::npos);
}

const Framework* framework_in(const std::vector<std::string>& libraries) {
  const auto* const found = std::ranges::find_if(kFrameworks, [&](const Framework& framework) {
    return !framework.library.empty() && std::ranges::any_of(libraries, [&](const auto& path) {
      return path.find(framework.library) != std::string::npos;
    });
  });
  return found != kFrameworks.end() ? found : nullptr;
}

}  // namespace

const CodePlace& CallSites::place(const void* address) {
  const auto known = places_.find(address);
  return known != places_.end() ? known->second : places_[address] = place_of(address);
}

const Frame& CallSites::frame_at(const PythonLine& python) {
  const auto [entry, is_new] = frames_.try_emplace({python.file, python.line, python.function});
  Frame& frame = entry->second;
  if (!is_new) return frame;
  frame = {python.file, python.line, python.function};
  add_source(frame);
  return frame;
}

void CallSites::add_source(Frame& frame) const {
  if (const auto cell = cells_.find(frame.file); cell != cells_.end()) {
    frame.source = line_in_text(cell->second.source, frame.line);
    frame.cell = cell->second.name;
  } else {
    frame.source = line_in_file(frame.file, frame.line);
  }
}

void CallSites::add_sources(Finding& finding) const {
  for (Frame& frame : finding.stack) add_source(frame);
  if (finding.stack.empty()) return;
  finding.stack.erase(std::remove_if(finding.stack.begin() + 1, finding.stack.end(), is_launcher),
                      finding.stack.end());
}

bool CallSites::is_in_pytorch(const void* caller) {
  const std::string& library = place(caller).address.object;
  // cuDNN computes some of PyTorch's convolutions through cuBLAS.
  if (library.find("/libcudnn") != std::string::npos) return true;
  const Framework* const framework = framework_in({library});
  return framework != nullptr && framework->name == "pytorch";
}

std::string_view CallSites::framework_of(const void* caller) {
  const auto [entry, is_new] = frameworks_.try_emplace(caller);
  if (!is_new) return entry->second;
  // A program may use several, so the one that made the call comes first.
  const Framework* framework = framework_in({place(caller).address.object});
  if (framework == nullptr) framework = framework_in(loaded_libraries());
  return entry->second = framework != nullptr ? framework->name : "";
}

std::string CallSites::pytorch_operator(const void* caller) {
  for (const void* address : return_addresses(caller, kDeepestOperator)) {
    if (std::string name = operator_in(place(address).symbol); !name.empty()) return name;
  }
  return "";
}

void CallSites::describe(const CallRecord& record, Finding& finding) {
  const bool on_stack = record.operation.memory() == Memory::host;
  const PythonStack python = on_stack ? python_stack() : record.python;
  for (const PythonLine& line : std::span(python.lines).first(python.count)) {
    const Frame& frame = frame_at(line);
    if (finding.stack.empty() || !is_launcher(frame)) finding.stack.push_back(frame);
  }
  if (!finding.stack.empty()) {
    finding.file = finding.stack[0].file;
    finding.line = finding.stack[0].line;
  }
  if (record.caller == nullptr) return;
  finding.framework = framework_of(record.caller);
  if (on_stack && finding.framework == "pytorch")
    finding.operator_name = pytorch_operator(record.caller);
  if (!finding.stack.empty()) return;
  for (const void* address :
       on_stack ? return_addresses(record.caller, kMostNativeFrames) : std::vector{record.caller}) {
    const CodePlace& code = place(address);
    finding.backtrace.push_back(code.text);
    if (!code.address.object.empty()) finding.addresses.push_back(code.address);
  }
}

void CallSites::add_cell(const std::string& file, std::string name, std::string source) {
  cells_[file] = {std::move(name), std::move(source)};
  // The cell may have run before under another name, and modules may have been reloaded since.
  frames_.clear();
}

}  // namespace tg
