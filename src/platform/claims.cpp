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

void Claims::give_back(std::string_view name, int64_t number) const {
  if (!folder_.empty()) unlink(text("{}/{}-{}", folder_, name, number).c_str());
}

void Claims::give_back_all(std::string_view prefix) const {
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder_, error), end; !error && it != end;
       it.increment(error)) {
    if (it->path().filename().string().starts_with(prefix)) unlink(it->path().c_str());
  }
}

}  // namespace tg
