// Shared libraries. None is ever unloaded, so their functions stay valid through any exit order.
#pragma once

#include <string>
#include <vector>

#include "core/status.h"

namespace tg {

class Library {
 public:
  // Loads it without adding its names to the program's scope.
  static Result<Library> open(const std::string& path);

  // The same, and its own names come first for it: so a second BLAS never calls into the first.
  // It may then miss what the program replaces, such as malloc or `environ`.
  static Result<Library> open_apart(const std::string& path);

  static bool is_loaded(const std::string& path);

  // The library that is already loaded and holds `address`.
  static Result<Library> holding(const void* address);

  // Looks in the library and in those that it depends on.
  void* address_of(const std::string& symbol) const;

  template <typename Function>
  Function* find(const std::string& symbol) const {
    return reinterpret_cast<Function*>(address_of(symbol));
  }

  const std::string& path() const { return path_; }

 private:
  static Result<Library> open_with(const std::string& path, int flags);

  Library(void* handle, std::string path) : handle_(handle), path_(std::move(path)) {}

  void* handle_;
  std::string path_;
};

void* address_in_program(const char* symbol);
inline bool in_program_scope(const char* symbol) { return address_in_program(symbol) != nullptr; }

// The paths of all that the process has loaded.
std::vector<std::string> loaded_libraries();

// The path of one of truegemm's own libraries, in the build tree or installed.
std::string own_library_path(const std::string& file_name);

}  // namespace tg
