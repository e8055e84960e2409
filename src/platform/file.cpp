#include "platform/file.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>

#include "platform/log.h"
#include "platform/process.h"

namespace tg {
namespace {

// Leaves errno set on failure.
bool write_file(const std::string& path, int flags, std::string_view bytes) {
  const int file = open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, 0666);
  if (file < 0) return false;
  const bool written = write_all(file, bytes);
  const int error = errno;
  if (close(file) != 0) return false;
  errno = error;
  return written;
}

Status cannot_write(const std::string& path) {
  return invalid("cannot write {}: {}", path, errno_text());
}

}  // namespace

Result<std::string> read_file(const std::string& path, size_t most_bytes) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return invalid("cannot read {}: {}", path, errno_text());
  std::string bytes;
  std::array<char, 65536> block{};
  ssize_t count = 0;
  while (bytes.size() <= most_bytes && (count = read(file, block.data(), block.size())) > 0) {
    bytes.append(block.data(), count);
  }
  Status status = count < 0 ? invalid("cannot read {}: {}", path, errno_text()) : Status();
  close(file);
  TG_TRY(status);
  if (bytes.size() > most_bytes) return invalid("{} is larger than {} MiB", path, most_bytes >> 20);
  return bytes;
}

Status replace_file(const std::string& path, std::string_view bytes) {
  const std::string temporary = text("{}.{}-{}.tmp", path, host_name(), getpid());
  if (write_file(temporary, O_CREAT | O_TRUNC, bytes) &&
      std::rename(temporary.c_str(), path.c_str()) == 0) {
    return {};
  }
  Status failure = cannot_write(path);
  unlink(temporary.c_str());
  return failure;
}

Status append_to_file(const std::string& path, std::string_view bytes) {
  return write_file(path, O_APPEND, bytes) ? Status() : cannot_write(path);
}

Result<bool> create_file(const std::string& path, std::string_view bytes) {
  if (write_file(path, O_CREAT | O_EXCL, bytes)) return true;
  if (errno == EEXIST) return false;
  return cannot_write(path);
}

}  // namespace tg
