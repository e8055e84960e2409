// Every reader of a file, with a sample that it accepts. The fuzz targets and the property tests
// both walk this table.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "core/status.h"

namespace tg::testing {

struct Parser {
  std::string_view name;
  std::string (*sample)();
  // Reads the bytes, and uses what it read as its command would. Throws if that is inconsistent.
  Status (*read)(std::string_view bytes);
};

std::span<const Parser> parsers();

// A folder of this process's own, which goes when it ends.
const std::string& scratch_folder();

// With `header` as its dictionary.
std::string npy_file(std::string_view header, std::string_view data);

}  // namespace tg::testing
