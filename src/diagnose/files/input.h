// Opens the files that a user names. They are memory-mapped, so that a huge invalid file is refused
// at once, and reading one tensor of a model does not load the others.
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

// Returns a parser's `failure` with the file's name in front of its message.
Status failure_in(const std::string& path, const Status& failure);

// `where` is a .npy, .npz or safetensors file, or FILE:TENSOR. If a file has several tensors and
// `where` names none, `default_tensor` is read. For `raw`, see parse_npy().
Result<Array> read_array(const std::string& where, const std::string& default_tensor, Type raw);

}  // namespace tg::diagnose
