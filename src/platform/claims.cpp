#include "platform/claims.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "platform/file.h"

namespace tg {

bool Claims::take(std::string_view name) const {
  if (folder_.empty()) return true;
  if (is_taken(name)) return false;
  mkdir(folder_.c_str(), 0777);
  const Result<bool> created = create_file(text("{}/{}", folder_, name), "");
  return !created.ok() || *created;
}

bool Claims::is_taken(std::string_view name) const {
  return !folder_.empty() && access(text("{}/{}", folder_, name).c_str(), F_OK) == 0;
}

std::optional<int64_t> Claims::take_one_of(std::string_view name, int64_t most) const {
  for (int64_t number = 0; number < most; ++number) {
    if (take(text("{}-{}", name, number))) return number;
  }
  return std::nullopt;
}

bool Claims::is_any_taken(std::string_view prefix) const { return !starting_with(prefix).empty(); }

int64_t Claims::changed_ns() const { return modified_ns(folder_); }

void Claims::give_back(std::string_view name) const {
  if (!folder_.empty()) unlink(text("{}/{}", folder_, name).c_str());
}

void Claims::give_back(std::string_view name, int64_t number) const {
  give_back(text("{}-{}", name, number));
}

void Claims::give_back_all(std::string_view prefix) const {
  for (const std::string& name : starting_with(prefix)) give_back(name);
}

std::vector<std::string> Claims::starting_with(std::string_view prefix) const {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder_, error), end; !error && it != end;
       it.increment(error)) {
    if (std::string name = it->path().filename(); name.starts_with(prefix))
      names.push_back(std::move(name));
  }
  return names;
}

}  // namespace tg
