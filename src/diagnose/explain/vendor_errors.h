// The error codes of CUDA and cuBLAS, and what usually lies behind them.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tg::diagnose {

struct VendorError {
  int number;
  std::string_view name;         // The runtime's or cuBLAS's.
  std::string_view driver_name;  // Either may be empty.
  std::string_view clue;         // A few words that tell its message from the others.
  std::string_view causes;

  bool of_cublas() const { return name.starts_with("CUBLAS"); }
};

std::span<const VendorError> vendor_errors();

// Those that a number, a name or a pasted message stands for.
std::vector<const VendorError*> errors_in(std::string_view message);

std::string error_text(const VendorError& error);

}  // namespace tg::diagnose
