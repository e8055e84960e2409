#include "platform/terminal.h"

#include <unistd.h>

#include <cstdlib>

#include "core/text.h"

namespace tg {

bool is_terminal(int descriptor) {
  const char* const type = std::getenv("TERM");
  return isatty(descriptor) != 0 && (type == nullptr || std::string_view(type) != "dumb");
}

Style Style::of(int descriptor) {
  const char* const refusal = std::getenv("NO_COLOR");
  Style style;
  style.has_colour_ = (refusal == nullptr || *refusal == '\0') && is_terminal(descriptor);
  return style;
}

std::string Style::in(const char* attributes, std::string_view words) const {
  return has_colour_ ? text("\x1b[{}m{}\x1b[0m", attributes, words) : std::string(words);
}

}  // namespace tg
