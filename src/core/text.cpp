#define FMT_HEADER_ONLY
#include "core/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <numeric>

namespace tg {
namespace {

bool is_control(char c) { return static_cast<unsigned char>(c) < ' ' || c == '\x7f'; }

// Counts the letters to insert, delete or replace, and the neighbours to swap.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::vector<size_t>> edits(from.size() + 1, std::vector<size_t>(to.size() + 1));
  std::iota(edits[0].begin(), edits[0].end(), 0);
  for (size_t i = 1; i <= from.size(); ++i) {
    edits[i][0] = i;
    for (size_t j = 1; j <= to.size(); ++j) {
      edits[i][j] = std::min({edits[i - 1][j] + 1, edits[i][j - 1] + 1,
                              edits[i - 1][j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
        edits[i][j] = std::min(edits[i][j], edits[i - 2][j - 2] + 1);
    }
  }
  return edits.back().back();
}

}  // namespace

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string counted(uint64_t count, std::string_view noun) {
  return text("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string lower_case(std::string_view word) {
  std::string lower(word);
  // std::tolower would depend on the locale, which the program chooses.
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

std::string shell_word(std::string_view word) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./";
  if (!word.empty() && word.find_first_not_of(kPlain) == std::string_view::npos)
    return std::string(word);
  const bool has_controls = printable(word) != word;
  std::string quoted = has_controls ? "$'" : "'";
  for (const char c : word) {
    if (has_controls && (is_control(c) || c == '\'' || c == '\\')) {
      quoted += text("\\{:03o}", static_cast<int>(c));
    } else {
      quoted += c == '\'' ? "'\\''" : std::string(1, c);
    }
  }
  return quoted + "'";
}

std::string shell_line(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words) line += (line.empty() ? "" : " ") + shell_word(word);
  return line;
}

std::string printable(std::string_view line) {
  std::string shown(line);
  for (char& c : shown) c = is_control(c) ? '?' : c;
  return shown;
}

std::optional<std::string> likely_meant(std::string_view word,
                                        const std::vector<std::string>& names) {
  const size_t plausible_typos = std::min<size_t>((word.size() + 1) / 3, 3);
  const auto distance = [&](const std::string& name) { return edit_distance(word, name); };
  const auto nearest = std::ranges::min_element(names, {}, distance);
  if (nearest == names.end() || distance(*nearest) > plausible_typos) return std::nullopt;
  return *nearest;
}

std::optional<int64_t> parse_integer(std::string_view word) {
  int64_t value = 0;
  const char* last = word.data() + word.size();
  const auto [end, error] = std::from_chars(word.data(), last, value);
  if (error != std::errc() || end != last) return std::nullopt;
  return value;
}

}  // namespace tg
