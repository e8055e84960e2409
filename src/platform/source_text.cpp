#include "platform/source_text.h"

#include <algorithm>
#include <filesystem>

#include "platform/file.h"

namespace tg {

std::string line_in_text(std::string_view source, int line) {
  constexpr size_t kLongest = 160;
  if (line < 1) return "";
  for (; line > 1 && !source.empty(); --line)
    source.remove_prefix(std::min(source.find('\n'), source.size() - 1) + 1);
  std::string words(trimmed(source.substr(0, source.find('\n'))));
  std::ranges::replace(words, '\t', ' ');
  if (words.size() <= kLongest) return words;
  size_t end = kLongest;
  while (end > 0 && (words[end] & 0xc0) == 0x80) --end;  // Do not cut a character of UTF-8.
  return words.substr(0, end) + "...";
}

std::string line_in_file(const std::string& path, int line) {
  constexpr size_t kLargestSource = size_t{8} << 20;
  // Reading a script that came through a pipe would wait, or take the program's input.
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return "";
  const Result<std::string> source = read_file(path, kLargestSource);
  return source.ok() ? line_in_text(*source, line) : "";
}

}  // namespace tg
