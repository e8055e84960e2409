// The error codes of CUDA and cuBLAS, and what usually lies behind them.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tg::diagnose {

struct VendorError {
  int number;
  // The name in the CUDA runtime or in cuBLAS. Either this or driver_name may be empty.
  std::string_view name;
  std::string_view driver_name;  // The name in the CUDA driver API.
  // A few words, in lower case, that tell this error's message from the others.
  std::string_view phrase;
  // The explanation that is shown to the user.
  std::string_view causes;

  bool of_cublas() const { return name.starts_with("CUBLAS"); }
};

std::span<const VendorError> vendor_errors();

// Returns the runs of letters, digits and underscores, in lower case.
std::vector<std::string> words_of(std::string_view message);

std::vector<const VendorError*> errors_named_in(const std::vector<std::string>& words);

// Returns the errors that `message` refers to. It looks for a name first, then for the phrase of a
// known message, and last for a number.
std::vector<const VendorError*> errors_in(std::string_view message);

std::string error_text(const VendorError& error);

}  // namespace tg::diagnose
