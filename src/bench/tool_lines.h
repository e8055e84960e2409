// Reads the problem in a line that another tool has logged.
#pragma once

#include "bench/case.h"
#include "core/text_lines.h"

namespace tg::bench {

struct ToolFormat {
  std::string_view marker;  // A line of this format contains it.
  // Takes the line from its marker on. It returns nothing if the line only mentions the marker, and
  // adds to `notes` what the Case leaves out, or assumes.
  Result<std::optional<Case>> (*read)(const TextLine& line, std::vector<std::string>& notes);
  // Its lines repeat the problems of the other formats, when a log has both.
  bool is_summary = false;
};

// Returns the format of the line's first marker, and removes all before that. Or returns null.
const ToolFormat* find_tool_format(std::string_view& line);

}  // namespace tg::bench
