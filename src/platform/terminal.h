// Colour for the text that goes to a terminal.
#pragma once

#include <string>
#include <string_view>

namespace tg {

// Returns whether the descriptor is a terminal that understands escape sequences.
bool is_terminal(int descriptor);

// A default Style leaves text as it is.
class Style {
 public:
  // It has colour on a terminal, unless NO_COLOR is set.
  static Style of(int descriptor);

  std::string fault(std::string_view words) const { return in("1;31", words); }
  std::string good(std::string_view words) const { return in("1;32", words); }
  std::string hint(std::string_view words) const { return in("1;36", words); }
  std::string strong(std::string_view words) const { return in("1", words); }

 private:
  std::string in(const char* attributes, std::string_view words) const;

  bool has_colour_ = false;
};

}  // namespace tg
