#define FMT_HEADER_ONLY
#include "core/text.h"

#include <fmt/format.h>

#include <charconv>

namespace tg {

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string counted(uint64_t count, std::string_view noun) {
  return text("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string lower_case(std::string_view word) {
  std::string lower(word);
  // Not tolower: the program that we live in chooses the locale.
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

std::string_view trimmed(std::string_view word) {
  constexpr std::string_view kBlanks = " \t\r\n";
  const size_t first = word.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return {};
  return word.substr(first, word.find_last_not_of(kBlanks) - first + 1);
}

std::vector<std::string> split(std::string_view line, char separator) {
  std::vector<std::string> parts;
  for (size_t end = 0; end != std::string_view::npos; line.remove_prefix(end + 1)) {
    end = line.find(separator);
    parts.emplace_back(line.substr(0, end));
  }
  return parts;
}

std::optional<int64_t> parse_integer(std::string_view word) {
  int64_t value = 0;
  const char* last = word.data() + word.size();
  const auto [end, error] = std::from_chars(word.data(), last, value);
  if (error != std::errc() || end != last) return std::nullopt;
  return value;
}

}  // namespace tg
