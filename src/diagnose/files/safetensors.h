// Reading safetensors: a JSON header, and then the tensors.
#pragma once

#include <map>

#include "diagnose/files/array.h"

namespace tg::diagnose {

struct Safetensors {
  struct Tensor {
    std::string dtype;
    Shape shape;
    std::string_view data;
  };

  // The bytes must outlive it.
  static Result<Safetensors> parse(std::string_view bytes);

  Result<Array> array(const std::string& name) const;

  // The first few, for a message.
  std::string names() const;

  std::map<std::string, std::string> metadata;
  std::map<std::string, Tensor> tensors;
};

}  // namespace tg::diagnose
