// Makes any bytes safe as text in HTML, SVG and XML.
#pragma once

#include <string>
#include <string_view>

namespace tg::diagnose {

// The result is also safe in an attribute. What XML cannot hold becomes U+FFFD.
std::string escaped(std::string_view words);

}  // namespace tg::diagnose
