// The files that a user names: mapped, not read, so that a huge one is refused at once and one
// tensor of a whole model costs only itself.
#pragma once

#include <memory>

#include "diagnose/files/array.h"

namespace tg::diagnose {

class MappedFile {
 public:
  static Result<MappedFile> open(const std::string& path);

  std::string_view bytes() const { return {memory_.get(), size_}; }

 private:
  std::shared_ptr<char> memory_;
  size_t size_ = 0;
};

// Puts the file's name before a parser's message.
Status failure_in(const std::string& path, const Status& failure);

// `where` is a .npy or safetensors file, or FILE:TENSOR. From a file of several tensors the one
// called `usual` is taken. For `raw`, see parse_npy().
Result<Array> read_array(const std::string& where, const std::string& usual, Type raw);

}  // namespace tg::diagnose
