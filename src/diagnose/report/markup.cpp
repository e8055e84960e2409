#include "diagnose/report/markup.h"

#include "core/text.h"
#include "record/json.h"

namespace tg::diagnose {

std::string escaped(std::string_view words) {
  const std::string valid = as_valid_utf8(words);
  std::string markup;
  for (std::string_view rest = valid; !rest.empty(); rest.remove_prefix(1)) {
    const char c = rest[0];
    if (rest.starts_with("\uFFFE") || rest.starts_with("\uFFFF")) {
      markup += "\uFFFD";
      rest.remove_prefix(2);
    } else if (static_cast<unsigned char>(c) < ' ' && c != '\n' && c != '\t') {
      markup += "\uFFFD";
    } else if (std::string_view("&<>\"'").find(c) != std::string_view::npos) {
      markup += text("&#{};", static_cast<int>(c));
    } else {
      markup += c;
    }
  }
  return markup;
}

}  // namespace tg::diagnose
