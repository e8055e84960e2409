// Shared libraries. None is ever unloaded, so their functions stay valid through any exit order.
#pragma once

#include <string>

#include "core/status.h"

namespace tg {

class Library {
 public:
  // Loads it without adding its names to the program's scope.
  static Result<Library> open(const std::string& path);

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
  Library(void* handle, std::string path) : handle_(handle), path_(std::move(path)) {}

  void* handle_;
  std::string path_;
};

// The path of one of truegemm's own libraries, in the build tree or installed.
std::string own_library_path(const std::string& file_name);

}  // namespace tg
