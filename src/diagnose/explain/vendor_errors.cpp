#include "diagnose/explain/vendor_errors.h"

#include <algorithm>

#include "core/text.h"

namespace tg::diagnose {
namespace {

using Errors = std::vector<const VendorError*>;

// After one of these CUDA errors the context is unusable until the process restarts.
constexpr std::array kStickyErrors = {214, 220, 226, 700, 702, 710, 714,
                                      715, 716, 717, 718, 719, 721};

template <typename Test>
Errors errors_where(Test test) {
  Errors found;
  for (const VendorError& error : vendor_errors()) {
    if (test(error)) found.push_back(&error);
  }
  return found;
}

// Returns whether `word` is one of the error's names. With `bare`, the word may lack the name's
// prefix, such as "cudaError".
bool is_named(const VendorError& error, const std::string& word, bool bare) {
  return std::ranges::any_of(std::array{error.name, error.driver_name}, [&](std::string_view name) {
    const std::string own = lower_case(name);
    return own == word || (bare && (own == "cudaerror" + word || own == "cuda_error_" + word ||
                                    own == "cublas_status_" + word));
  });
}

// Returns the error number in a message. That is the whole message, or else the first number that
// follows a word such as "error".
std::optional<int64_t> number_in(const std::vector<std::string>& words) {
  for (size_t i = 0; i < words.size(); ++i) {
    const std::optional<int64_t> number = parse_integer(words[i]);
    const auto follows = [&](const char* word) {
      return words[i - 1].find(word) != std::string::npos;
    };
    if (number && (i == 0 ? words.size() == 1
                          : std::ranges::any_of(
                                std::array{"err", "code", "status", "cuda", "cublas"}, follows)))
      return number;
  }
  return std::nullopt;
}

}  // namespace

std::vector<std::string> words_of(std::string_view message) {
  std::string line = lower_case(message);
  std::ranges::replace_if(
      line, [](char c) { return (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '_'; }, ' ');
  std::vector<std::string> words = split(line, ' ');
  std::erase(words, "");
  return words;
}

Errors errors_named_in(const std::vector<std::string>& words) {
  return errors_where([&](const VendorError& error) {
    return std::ranges::any_of(
        words, [&](const std::string& word) { return is_named(error, word, words.size() == 1); });
  });
}

Errors errors_in(std::string_view message) {
  const std::string lower = lower_case(message);
  const std::vector<std::string> words = words_of(message);
  if (Errors named = errors_named_in(words); !named.empty()) return named;

  // One error's phrase may contain another's, so the longest match wins.
  const auto match = [&](const VendorError& error) {
    return lower.find(error.phrase) != std::string::npos ? error.phrase.size() : 0;
  };
  const size_t longest = match(std::ranges::max(vendor_errors(), {}, match));
  if (longest > 0)
    return errors_where([&](const VendorError& error) { return match(error) == longest; });

  const std::optional<int64_t> number = number_in(words);
  const bool says_cublas = lower.find("cublas") != std::string::npos;
  const bool says_cuda = lower.find("cuda") != std::string::npos;
  return errors_where([&](const VendorError& error) {
    return error.number == number && (error.of_cublas() ? says_cublas || !says_cuda : !says_cublas);
  });
}

std::string error_text(const VendorError& error) {
  const bool both = !error.name.empty() && !error.driver_name.empty();
  std::string lines =
      text("{} {}: {}{}{}\n{}", error.of_cublas() ? "cuBLAS status" : "CUDA error", error.number,
           error.name, both ? ", " : "", error.driver_name, error.causes);
  if (!error.of_cublas() && std::ranges::count(kStickyErrors, error.number) > 0) {
    lines +=
        "\nIt surfaces at a later call than the one at fault, and the process must start again.\n"
        "`truegemm run` lists the multiplies that were in flight. CUDA_LAUNCH_BLOCKING=1 or\n"
        "compute-sanitizer names the kernel.";
  }
  return lines;
}

}  // namespace tg::diagnose
