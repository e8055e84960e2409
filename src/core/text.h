// String formatting. fmt's implementation is compiled once, in text.cpp, and never linked.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tg {

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments);

template <typename... Args>
std::string text(fmt::format_string<Args...> pattern, Args&&... arguments) {
  return format_erased(pattern, fmt::make_format_args(arguments...));
}

// Returns for example "1 call" or "2 calls".
std::string counted(uint64_t count, std::string_view noun);

std::string lower_case(std::string_view word);
std::string_view trimmed(std::string_view word);
std::vector<std::string> split(std::string_view line, char separator);

// Quotes a word so that a shell reads it as one word, and expands nothing in it.
std::string shell_word(std::string_view word);
std::string shell_line(const std::vector<std::string>& words);

// Replaces each control character with ?, because a terminal would act on it.
std::string printable(std::string_view line);

// Returns the name of which `word` is probably a misspelling.
std::optional<std::string> likely_meant(std::string_view word,
                                        const std::vector<std::string>& names);

// Parses a decimal integer, which must fill the whole of `word`.
std::optional<int64_t> parse_integer(std::string_view word);

// Returns the names of a table's rows, as "a, b, c".
template <typename Table>
std::string names_in(const Table& table) {
  std::string names;
  for (const auto& row : table) names += text("{}{}", names.empty() ? "" : ", ", row.name);
  return names;
}

}  // namespace tg
