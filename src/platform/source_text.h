// Takes one line out of the user's source code, to show it in a finding.
#pragma once

#include <string>
#include <string_view>

namespace tg {

// Both return the line without its indentation, and shortened if it is very long. They return an
// empty string if there is no such line. Lines count from 1.
std::string line_in_text(std::string_view source, int line);
std::string line_in_file(const std::string& path, int line);

}  // namespace tg
