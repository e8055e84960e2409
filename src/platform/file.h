// Files. No descriptor is kept open, since the program may close any that it does not know.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "core/status.h"

namespace tg {

Result<std::string> read_file(const std::string& path, size_t most_bytes);

// Readers see the old contents or the new, never a part.
Status replace_file(const std::string& path, std::string_view bytes);

enum class Readers { any, owner };
using Write = std::function<bool(std::string_view)>;

// The same for contents that come in pieces. `produce` and the Write return false on failure.
Status replace_file(const std::string& path, Readers readers,
                    const std::function<bool(const Write&)>& produce);

// Makes sure that it exists, and empties it unless told to `keep` what it holds.
Status begin_file(const std::string& path, bool keep);

Status append_to_file(const std::string& path, std::string_view bytes);

// Under a lock, and on a line of its own even if the last writer was killed. An empty file first
// gets `header`; one that starts with something else is left alone.
Status append_row(const std::string& path, std::string_view header, std::string_view row);

// Returns false if it exists already.
Result<bool> create_file(const std::string& path, std::string_view bytes);

// A file of ours in the user's cache folder, or nothing if there is no such folder.
std::string cache_path(std::string_view name);

// How far this process's clock is ahead of the file system's, given a file that it has just
// written. That is the one clock which all the hosts of a job share.
int64_t clock_lead_ns(const std::string& path);

}  // namespace tg
