// Splits a text file into lines of UTF-8, in bounded memory. The file may have any line ending, and
// may be in UTF-16, as Windows saves it.
#pragma once

#include <functional>
#include <memory>

#include "core/status.h"

namespace tg {

struct TextLine {
  int64_t number;         // From 1.
  std::string_view text;  // It has no line ending, and no more than TextLines::kLongest bytes.
  bool is_ended;          // It is false for a last line that no line ending follows.
};

class TextLines {
 public:
  using Take = std::function<Status(const TextLine&)>;
  static constexpr size_t kLongest = size_t{1} << 16;

  explicit TextLines(Take take) : take_(std::move(take)) {}

  // Takes the file's next bytes. Both functions return the first failure of `take`.
  Status add(std::string_view bytes);
  Status finish();

 private:
  Status split(std::string_view utf8);
  Status end_line(bool is_ended);

  Take take_;
  std::string undecoded_;
  bool has_begun_ = false;
  std::shared_ptr<void> decoder_;  // It is null for UTF-8.
  std::string line_;
  int64_t lines_ = 0;
  bool follows_return_ = false;
};

Status for_each_line(std::string_view contents, TextLines::Take take);

// Returns the text in the encoding of the file that starts with `start`.
std::string encoded_like(std::string_view start, std::string_view utf8);

}  // namespace tg
