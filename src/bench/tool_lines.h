// Reads the problem in a line that another tool has logged.
#pragma once

#include "bench/case.h"
#include "core/text_lines.h"

namespace tg::bench {

enum class ToolRole : uint8_t {
  row,
  command,
  summary  // Its lines repeat the problems of the other formats, when a log has both.
};

struct ToolFormat {
  std::string_view marker;  // A line of this format contains it.
  // Returns nothing if the line only mentions the marker. Adds to `notes` what the Case leaves out,
  // or assumes.
  Result<std::optional<Case>> (*read)(const TextLine& line, std::vector<std::string>& notes);
  ToolRole role = ToolRole::row;
};

// Returns the format of the line's first marker, or null. It removes what a log put before that.
const ToolFormat* find_tool_format(std::string_view& line);

}  // namespace tg::bench
