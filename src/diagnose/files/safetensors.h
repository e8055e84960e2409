// Reads the safetensors format: an 8-byte length, a JSON header of that length, and the tensors'
// data.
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

  // The result points into `bytes`, which must outlive it.
  static Result<Safetensors> parse(std::string_view bytes);

  // For `raw`, see array_of_integers().
  Result<Array> array(const std::string& name, Type raw = Type::none) const;

  std::vector<std::string> names() const;

  std::map<std::string, std::string> metadata;
  std::map<std::string, Tensor> tensors;
};

}  // namespace tg::diagnose
