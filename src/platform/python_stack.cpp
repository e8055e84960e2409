#include "platform/python_stack.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <optional>

#include "platform/library.h"
#include "platform/string_pool.h"

namespace tg {
namespace {

// Byte offsets into CPython's structs, from its headers for 64-bit builds with a GIL. We read the
// structs directly, because CPython's API for frames allocates and so needs the GIL. A thread in a
// BLAS call has released the GIL, and taking it again could deadlock.
struct PythonLayout {
  std::string_view version;
  int frame_in_thread;
  int frame_in_c_frame;  // -1 if the thread's state points straight to the frame.
  int previous_in_frame;
  int code_in_frame;
  int file_in_code;  // The function's name is the next field.
  int ascii_in_string;
};

constexpr PythonLayout kLayouts[] = {
    {"3.9.", 24, -1, 24, 32, 104, 48}, {"3.10.", 24, -1, 24, 32, 104, 48},
    {"3.11.", 56, 8, 48, 32, 112, 48}, {"3.12.", 56, 0, 8, 0, 112, 40},
    {"3.13.", 72, -1, 8, 0, 112, 40},  {"3.14.", 72, -1, 8, 0, 112, 40},
    {"3.15.", 72, -1, 8, 0, 112, 40}};
constexpr int kPointerBytes = 8;
constexpr int kTypeInObject = 8;
constexpr int kInstructionInFrame311 = 56;
constexpr int kInstructionsInCode311 = 184;

const char* pointer_at(const void* object, int offset) {
  uintptr_t bits = 0;
  std::memcpy(&bits, static_cast<const char*>(object) + offset, sizeof bits);
  // From 3.14 on, Python keeps a tag in the lowest bit of a reference.
  return reinterpret_cast<const char*>(bits & ~uintptr_t{1});  // NOLINT(performance-no-int-to-ptr)
}

void append_utf8(std::string& to, uint32_t code) {
  // Python represents each undecodable byte of a path as a surrogate from U+DC80 to U+DCFF.
  if (code < 0x80 || (code >= 0xdc80 && code <= 0xdcff))
    return to.push_back(static_cast<char>(code));
  const int more = 1 + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  // The first byte starts with `more` + 1 ones. Each of the `more` bytes after it holds 6 bits.
  to.push_back(static_cast<char>(0xff80 >> more | code >> 6 * more));
  for (int i = more - 1; i >= 0; --i)
    to.push_back(static_cast<char>(0x80 | (code >> 6 * i & 0x3f)));
}

class Python {
 public:
  static std::optional<Python> find() {
    Python python;
    const char* (*version)() = nullptr;
    // These two symbols identify a debugging build and a build without a GIL, whose layouts differ.
    if (!bind(version, "Py_GetVersion") || in_program_scope("_Py_RefTotal") ||
        in_program_scope("_Py_DecRefShared"))
      return std::nullopt;
    const std::string_view own = version();
    python.layout_ = std::ranges::find_if(
        kLayouts, [&](const PythonLayout& row) { return own.starts_with(row.version); });
    if (!bind(python.line_of_frame_, "PyUnstable_InterpreterFrame_GetLine") &&
        !own.starts_with("3.11."))
      bind(python.line_of_frame_, "PyFrame_GetLineNumber");
    const bool complete =
        python.layout_ != std::end(kLayouts) &&
        bind(python.thread_, "PyGILState_GetThisThreadState") &&
        bind(python.is_initialized_, "Py_IsInitialized") &&
        bind(python.line_at_, "PyCode_Addr2Line") && bind(python.length_, "PyUnicode_GetLength") &&
        bind(python.read_char_, "PyUnicode_ReadChar") && bind(python.code_type_, "PyCode_Type") &&
        bind(python.string_type_, "PyUnicode_Type");
    return complete ? std::optional(python) : std::nullopt;
  }

  PythonStack stack(size_t most) const {
    const void* thread = is_initialized_() != 0 ? thread_() : nullptr;
    const char* frame = thread != nullptr ? pointer_at(thread, layout_->frame_in_thread) : nullptr;
    if (frame != nullptr && layout_->frame_in_c_frame >= 0)
      frame = pointer_at(frame, layout_->frame_in_c_frame);
    PythonStack stack;
    const char* innermost = nullptr;
    for (; frame != nullptr && stack.count < most;
         frame = pointer_at(frame, layout_->previous_in_frame)) {
      const char* code = pointer_at(frame, layout_->code_in_frame);
      if (code == nullptr || pointer_at(code, kTypeInObject) != code_type_) continue;
      if (innermost == nullptr) innermost = frame;
      if (!is_installed(pointer_at(code, layout_->file_in_code))) push(frame, stack);
    }
    if (stack.count == 0 && innermost != nullptr) push(innermost, stack);
    return stack;
  }

 private:
  void push(const char* frame, PythonStack& stack) const {
    const char* code = pointer_at(frame, layout_->code_in_frame);
    const char* file = lasting_copy(pointer_at(code, layout_->file_in_code));
    if (file == nullptr) return;
    const char* function = lasting_copy(pointer_at(code, layout_->file_in_code + kPointerBytes));
    const int line =
        line_of_frame_ != nullptr
            ? line_of_frame_(frame)
            : line_at_(code, static_cast<int>(pointer_at(frame, kInstructionInFrame311) - code -
                                              kInstructionsInCode311));
    stack.lines[stack.count++] = {file, line, function != nullptr ? function : ""};
  }

  // Returns null if too many strings have been copied. Every checked call on a GPU comes here, so
  // an ASCII string that was seen at the same address before is only compared.
  const char* lasting_copy(const char* string) const {
    // The pool is bounded, because generated code can bring any number of new names.
    constexpr int kMostStrings = 16384;
    static constinit StringPool pool(kMostStrings);
    static std::array<std::atomic<const char*>, 1024> recent;
    std::atomic<const char*>& entry =
        recent[reinterpret_cast<uintptr_t>(string) / 16 % recent.size()];
    const char* copy = entry.load(std::memory_order_acquire);
    if (copy != nullptr && pointer_at(string, kTypeInObject) == string_type_ &&
        std::string_view(string + layout_->ascii_in_string, length_(string)) == copy)
      return copy;
    copy = pool.intern(read(string));
    entry.store(copy, std::memory_order_release);
    return copy;
  }

  template <typename T>
  static bool bind(T*& pointer, const char* name) {
    pointer = reinterpret_cast<T*>(address_in_program(name));
    return pointer != nullptr;
  }

  std::string read(const void* string) const {
    std::string bytes;
    const int64_t length = length_(string);
    bytes.reserve(length);
    for (int64_t i = 0; i < length; ++i) append_utf8(bytes, read_char_(string, i));
    return bytes;
  }

  // Returns whether the file belongs to Python or to an installed package. The answer is cached by
  // the string's address, in the lowest bit. If an address is reused, the worst result is that a
  // finding names another frame.
  bool is_installed(const char* file) const {
    static std::array<std::atomic<uintptr_t>, 1024> known;
    const auto address = reinterpret_cast<uintptr_t>(file);
    std::atomic<uintptr_t>& entry = known[address / 16 % known.size()];
    if (const uintptr_t held = entry.load(std::memory_order_relaxed); held / 2 == address / 2)
      return held % 2 != 0;
    const std::string path = read(file);
    const bool installed =
        std::ranges::any_of(std::array{"-packages/", "/lib/python3", "<frozen ", "<shim>",
                                       "<eval_with_key>", "/torchinductor_", "/truegemm/_ops/"},
                            [&](const char* part) { return path.find(part) != std::string::npos; });
    entry.store(address + (installed ? 1 : 0), std::memory_order_relaxed);
    return installed;
  }

  const PythonLayout* layout_ = nullptr;
  void* (*thread_)() = nullptr;
  int (*is_initialized_)() = nullptr;
  int (*line_of_frame_)(const void*) = nullptr;
  int (*line_at_)(const void*, int) = nullptr;
  int64_t (*length_)(const void*) = nullptr;
  uint32_t (*read_char_)(const void*, int64_t) = nullptr;
  const char* code_type_ = nullptr;
  const char* string_type_ = nullptr;
};

}  // namespace

PythonStack python_stack(size_t most) {
  static const std::optional<Python> python = Python::find();
  return python ? python->stack(most) : PythonStack();
}

}  // namespace tg
