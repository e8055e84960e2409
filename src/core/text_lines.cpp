#include "core/text_lines.h"

#include <iconv.h>

#include <algorithm>

namespace tg {
namespace {

constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";

// Returns the encoding that a byte order mark of UTF-16 states, or null if there is none.
const char* utf16_of(std::string_view start) {
  if (start.starts_with("\xff\xfe")) return "UTF-16LE";
  return start.starts_with("\xfe\xff") ? "UTF-16BE" : nullptr;
}

std::shared_ptr<void> converter(const char* to, const char* from) {
  iconv_t opened = iconv_open(to, from);
  if (reinterpret_cast<intptr_t>(opened) == -1) return nullptr;
  return {opened, iconv_close};
}

// Leaves in `input` the start of a character whose end is yet to come.
std::string converted(void* converter, std::string& input) {
  std::string output(2 * input.size(), '\0');
  char* from = input.data();
  char* to = output.data();
  size_t unread = input.size();
  size_t room = output.size();
  iconv(converter, &from, &unread, &to, &room);
  input.erase(0, input.size() - unread);
  output.resize(output.size() - room);
  return output;
}

}  // namespace

Status TextLines::add(std::string_view bytes) {
  undecoded_ += bytes;
  if (!has_begun_) {
    if (undecoded_.size() < 2) return {};
    has_begun_ = true;
    if (const char* encoding = utf16_of(undecoded_)) {
      decoder_ = converter("UTF-8//IGNORE", encoding);
      if (!decoder_) return unsupported("this system cannot read UTF-16; save the file as UTF-8");
    }
  }
  return split(decoder_ ? converted(decoder_.get(), undecoded_) : std::exchange(undecoded_, {}));
}

Status TextLines::finish() {
  if (!has_begun_) TG_TRY(split(undecoded_));
  return line_.empty() ? Status() : end_line(false);
}

Status TextLines::split(std::string_view utf8) {
  while (!utf8.empty()) {
    if (std::exchange(follows_return_, false) && utf8.starts_with('\n')) utf8.remove_prefix(1);
    const size_t end =
        std::ranges::find_if(utf8, [](char c) { return c == '\n' || c == '\r'; }) - utf8.begin();
    line_ += utf8.substr(0, std::min(end, kLongest - line_.size()));
    if (end == utf8.size()) break;
    follows_return_ = utf8[end] == '\r';
    utf8.remove_prefix(end + 1);
    TG_TRY(end_line(true));
  }
  return {};
}

Status TextLines::end_line(bool is_ended) {
  // Where files were joined, a byte order mark starts each of them.
  const size_t mark = line_.starts_with(kUtf8Mark) ? kUtf8Mark.size() : 0;
  Status status = take_({++lines_, std::string_view(line_).substr(mark), is_ended});
  line_.clear();
  return status;
}

Status for_each_line(std::string_view contents, TextLines::Take take) {
  TextLines lines(std::move(take));
  TG_TRY(lines.add(contents));
  return lines.finish();
}

std::string encoded_like(std::string_view start, std::string_view utf8) {
  std::string input(utf8);
  const char* encoding = utf16_of(start);
  const auto encoder = encoding != nullptr ? converter(encoding, "UTF-8") : nullptr;
  return encoder ? converted(encoder.get(), input) : input;
}

}  // namespace tg
