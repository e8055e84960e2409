// Reads and writes files from inside the program's process. No descriptor stays open between calls,
// because the program may close any descriptor that it does not know.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "core/status.h"

namespace tg {

Result<std::string> read_file(const std::string& path, size_t most_bytes);

// Reads the file in pieces, until `take` fails.
Status read_blocks(const std::string& path, size_t most_bytes,
                   const std::function<Status(std::string_view)>& take);

// Replaces the file atomically: a reader sees the old contents or the new, never a part.
Status replace_file(const std::string& path, std::string_view bytes);

enum class Readers { any, owner };
using Write = std::function<bool(std::string_view)>;

// The same for contents that come in pieces. `produce` and the Write return false on failure.
Status replace_file(const std::string& path, Readers readers,
                    const std::function<bool(const Write&)>& produce);

// Creates the file if it is missing, and empties it unless `keep` is set.
Status begin_file(const std::string& path, bool keep);

Status append_to_file(const std::string& path, std::string_view bytes);

// Appends a row under a file lock. The row starts a new line even if the last writer was killed
// midway. An empty file first gets `header`. If the file starts with anything else, this fails and
// leaves it alone.
Status append_row(const std::string& path, std::string_view header, std::string_view row);

// Creates a new file. Returns false if the file exists already.
Result<bool> create_file(const std::string& path, std::string_view bytes);

// Returns the path of our file in the user's cache folder, or an empty path if there is no such
// folder.
std::string cache_path(std::string_view name);

// Returns when the file was last written, since the Unix epoch, or 0 if that is not known.
int64_t modified_ns(const std::string& path);

// Returns how far this process's clock is ahead of the file system's, given a file that it has just
// written. The file system's clock is the only one that all the hosts of a job share.
int64_t clock_lead_ns(const std::string& path);

}  // namespace tg
