// Explains whatever a user pastes: an error code, or a message of a library or a framework.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tg::diagnose {

// Returns an explanation for each thing that it recognises, the most specific first. The first line
// of each is a heading.
std::vector<std::string> explanations_of(std::string_view message);

}  // namespace tg::diagnose
