// Explains "parameter number 13 had an illegal value", as BLAS, LAPACK, MKL and cuBLAS word it.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tg::diagnose {

// Takes the words_of() a message. Returns nothing if it is not such a message.
std::optional<std::string> explain_illegal_parameter(const std::vector<std::string>& words);

}  // namespace tg::diagnose
