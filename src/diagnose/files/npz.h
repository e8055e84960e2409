// Reads the archives that numpy.savez and numpy.savez_compressed write.
#pragma once

#include <memory>

#include "diagnose/files/array.h"

namespace tg::diagnose {

class Npz {
 public:
  static Result<Npz> open(const std::string& path);

  // They lack the ending ".npy".
  const std::vector<std::string>& names() const { return names_; }
  bool is_from_pytorch() const { return is_from_pytorch_; }

  // For `raw`, see parse_npy().
  Result<Array> array(const std::string& name, Type raw) const;

 private:
  std::shared_ptr<void> archive_;
  std::vector<std::string> names_;
  bool is_from_pytorch_ = false;
};

}  // namespace tg::diagnose
