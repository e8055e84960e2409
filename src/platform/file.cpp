#include "platform/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "platform/log.h"
#include "platform/process.h"

namespace tg {
namespace {

// Leaves errno set on failure.
bool write_file(const std::string& path, int flags, Readers readers,
                const std::function<bool(const Write&)>& produce) {
  const int file =
      open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, readers == Readers::owner ? 0600 : 0666);
  if (file < 0) return false;
  const bool written = produce([file](std::string_view bytes) { return write_all(file, bytes); });
  const int error = errno;
  if (close(file) != 0) return false;
  errno = error;
  return written;
}

bool write_file(const std::string& path, int flags, std::string_view bytes) {
  return write_file(path, flags, Readers::any,
                    [bytes](const Write& write) { return write(bytes); });
}

Status cannot_write(const std::string& path) {
  return invalid("cannot write {}: {}", path, errno_text());
}

}  // namespace

Status read_blocks(const std::string& path, size_t most_bytes,
                   const std::function<Status(std::string_view)>& take) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return invalid("cannot read {}: {}", path, errno_text());
  struct stat known {};
  const size_t size = fstat(file, &known) == 0 ? known.st_size : 0;
  std::string block(size_t{1} << 16, 0);  // It is too large for a small stack.
  Status status;
  for (size_t total = 0; status.ok();) {
    const ssize_t count = read(file, block.data(), block.size());
    if (count < 0) status = invalid("cannot read {}: {}", path, errno_text());
    if (count <= 0) break;
    total += count;
    status = std::max(size, total) > most_bytes
                 ? invalid("{} is larger than {} MiB", path, most_bytes >> 20)
                 : take({block.data(), static_cast<size_t>(count)});
  }
  close(file);
  return status;
}

Result<std::string> read_file(const std::string& path, size_t most_bytes) {
  std::string bytes;
  TG_TRY(read_blocks(path, most_bytes, [&](std::string_view block) {
    bytes += block;
    return Status();
  }));
  return bytes;
}

Status replace_file(const std::string& path, std::string_view bytes) {
  return replace_file(path, Readers::any, [bytes](const Write& write) { return write(bytes); });
}

Status replace_file(const std::string& path, Readers readers,
                    const std::function<bool(const Write&)>& produce) {
  const std::string temporary = text("{}.{}-{}.tmp", path, host_name(), getpid());
  // A temporary file that a killed process left behind would keep its old permissions.
  unlink(temporary.c_str());
  if (write_file(temporary, O_CREAT | O_EXCL, readers, produce) &&
      std::rename(temporary.c_str(), path.c_str()) == 0) {
    return {};
  }
  Status failure = cannot_write(path);
  unlink(temporary.c_str());
  return failure;
}

Status begin_file(const std::string& path, bool keep) {
  // /dev/stderr may stand for a file that the shell has opened for the whole program.
  const bool empties = !keep && !path.starts_with("/dev/");
  return write_file(path, O_CREAT | (empties ? O_TRUNC : 0), "") ? Status() : cannot_write(path);
}

Status append_to_file(const std::string& path, std::string_view bytes) {
  return write_file(path, O_APPEND, bytes) ? Status() : cannot_write(path);
}

Status append_row(const std::string& path, std::string_view header, std::string_view row) {
  const int file = open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  if (file < 0) return cannot_write(path);
  // On a file system without locks, appending in a single write is nearly as safe.
  flock(file, LOCK_EX);
  const off_t size = lseek(file, 0, SEEK_END);
  std::string start(header.size(), '\0');
  start.resize(std::max<ssize_t>(pread(file, start.data(), start.size(), 0), 0));
  char last = '\n';
  const bool ended = size <= 0 || (pread(file, &last, 1, size - 1) == 1 && last == '\n');
  Status status;
  if (!header.starts_with(start)) {
    status = invalid("{} does not start with '{}', so nothing is added to it", path, header);
  } else if (!write_all(file, text("{}{}{}", header.substr(start.size()),
                                   ended && start.size() == header.size() ? "" : "\n", row))) {
    status = cannot_write(path);
  }
  close(file);
  return status;
}

Result<bool> create_file(const std::string& path, std::string_view bytes) {
  if (write_file(path, O_CREAT | O_EXCL, bytes)) return true;
  if (errno == EEXIST) return false;
  return cannot_write(path);
}

std::string cache_path(std::string_view name) {
  for (const auto& [variable, below] : {std::pair{"XDG_CACHE_HOME", ""}, {"HOME", "/.cache"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0') return text("{}{}/truegemm/{}", folder, below, name);
  }
  return "";
}

int64_t modified_ns(const std::string& path) {
  struct statx status {};
  // This bypasses the C library, because a tool that fakes the process's clock there would fake the
  // file's time too.
  if (syscall(SYS_statx, AT_FDCWD, path.c_str(), 0, STATX_MTIME, &status) != 0) return 0;
  return status.stx_mtime.tv_sec * 1'000'000'000 + status.stx_mtime.tv_nsec;
}

int64_t clock_lead_ns(const std::string& path) {
  const int64_t now = wall_clock_ns();
  const int64_t written = modified_ns(path);
  return written != 0 ? now - written : 0;
}

}  // namespace tg
