#include "diagnose/explain/pasted_messages.h"

#include <algorithm>
#include <array>

#include "core/text.h"
#include "diagnose/explain/illegal_parameter.h"
#include "diagnose/explain/vendor_errors.h"

namespace tg::diagnose {
namespace {

// The phrases are in lower case, with one space for all that is not a word.
struct KnownMessage {
  std::array<std::string_view, 4> any_of;
  std::string_view and_also;
  std::string_view explanation;
};

constexpr KnownMessage kMessages[] = {
    {{"undefined symbol", "undefined reference", "with link time reference",
      "not found required by"},
     "cublaslt",
     "libcublas and libcublasLt come from different releases of CUDA\n"
     "The two must match, but the loader found one of them elsewhere. Usually LD_LIBRARY_PATH "
     "names "
     "the system's toolkit, while pip has installed its own cuBLAS. Try the program after "
     "`unset LD_LIBRARY_PATH`. With LD_DEBUG=libs, the loader shows where it finds each library.\n"
     "If it is the linker that says so of your own code, add -lcublasLt."},
    {{"cannot open shared object file"},
     "libcublas",
     "the loader cannot find cuBLAS in the version that the program was built for\n"
     "The number after .so is CUDA's major version. Install cuBLAS of that version, and put its "
     "folder in LD_LIBRARY_PATH."},
    {{"gemm launch failed", "gemv launch failed", "gemmbatched launch failed",
      "streamexecutor without blas support"},
     "blas",
     "TensorFlow could not start a product in cuBLAS\n"
     "Mostly the GPU's memory is taken: TensorFlow reserves nearly all of it, and so does every "
     "other process or notebook that uses it. End those that nvidia-smi shows, or set "
     "TF_FORCE_GPU_ALLOW_GROWTH=true. If memory is free, this TensorFlow's CUDA may be older than "
     "the "
     "GPU. An earlier line of the log has the CUBLAS_STATUS."},
};

// The same for the assertions in PyTorch's kernels. `and_also` is unused.
constexpr KnownMessage kAssertions[] = {
    {{"n_classes"},
     "",
     "A class label is negative, or not below the number of the model's outputs. Labels count from "
     "0, and padding must equal ignore_index."},
    {{"srcselectdimsize"},
     "",
     "An index is past the end of an embedding or of another table. Compare the largest token with "
     "the vocabulary's size, and the sequence's length with the model's positions."},
    {{"input_val", "target_val"},
     "",
     "Binary cross entropy got a value outside 0 to 1, or a NaN. Use the loss that takes logits. "
     "For "
     "a NaN, put `truegemm run` in front of the program's command."},
    {{"probability tensor contains"},
     "",
     "Sampling got a NaN, an Inf or a negative probability. To find where the NaN began, put "
     "`truegemm run` in front of the program's command."},
    {{"out of bounds"}, "", "An index of a gather, a scatter or a lookup is outside its tensor."},
};

bool has(std::string_view phrases, std::string_view phrase) {
  return !phrase.empty() && phrases.find(phrase) != std::string_view::npos;
}

bool is_in(const KnownMessage& known, std::string_view phrases) {
  return (known.and_also.empty() || has(phrases, known.and_also)) &&
         std::ranges::any_of(known.any_of, [&](auto phrase) { return has(phrases, phrase); });
}

std::optional<std::string> explain_assertion(std::string_view phrases) {
  const auto* const known = std::ranges::find_if(
      kAssertions, [&](const KnownMessage& each) { return is_in(each, phrases); });
  const bool is_known = known != std::end(kAssertions);
  const bool is_of_kernel = has(phrases, "block") && has(phrases, "thread");
  if (!has(phrases, "assertion") || !has(phrases, "failed") || !(is_known || is_of_kernel))
    return std::nullopt;
  return text(
      "an assertion failed in a GPU kernel (CUDA error 710: cudaErrorAssert)\n{}\n"
      "The process must start again. Every later call on the GPU fails too, often one of cuBLAS, "
      "so "
      "those errors mean nothing. With CUDA_LAUNCH_BLOCKING=1, the traceback shows the line at "
      "fault.",
      is_known
          ? known->explanation
          : "The kernel was given a value that breaks the condition which the message quotes.");
}

// Returns the compute capabilities that the words name, in order, as 90 for "sm_90" or
// "capability 9.0".
std::vector<int64_t> capabilities_in(const std::vector<std::string>& words) {
  std::vector<int64_t> found;
  bool follows_capability = false;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (word.starts_with("sm_") || word.starts_with("compute_")) {
      const size_t first = word.find('_') + 1;
      const std::string digits =
          word.substr(first, word.find_first_not_of("0123456789", first) - first);
      if (const std::optional<int64_t> number = parse_integer(digits)) found.push_back(*number);
    }
    follows_capability = follows_capability || word.starts_with("capabilit");
    const bool is_version =
        follows_capability && i + 1 < words.size() && word.size() <= 2 && words[i + 1].size() == 1;
    if (const auto number = is_version ? parse_integer(word + words[i + 1]) : std::nullopt) {
      found.push_back(*number);
      ++i;
    }
  }
  return found;
}

std::optional<std::string> explain_architecture(const std::vector<std::string>& words,
                                                std::string_view phrases) {
  const bool is_compiler =
      has(phrases, "unsupported gpu architecture") || has(phrases, "not defined for option gpu");
  const bool is_library = std::ranges::any_of(
      std::array{"not compatible with the current pytorch", "of cuda capability",
                 "of compute capability", "kernel binaries compatible with",
                 "minimum required cuda capability", "because it is too old"},
      [&](const char* phrase) { return has(phrases, phrase); });
  if (!is_compiler && !is_library) return std::nullopt;
  // The GPU's own comes first, and then those that the library has, if the message lists them.
  std::vector<int64_t> supported = capabilities_in(words);
  const int64_t own = supported.empty() ? 0 : supported[0];
  std::erase(supported, own);
  // CUDA 13 builds for nothing older, so a GPU from here on can only be too new for a library.
  constexpr int64_t kOldestCurrent = 75;
  const bool is_too_old =
      has(phrases, "too old") ||
      (supported.empty() ? own != 0 && own < kOldestCurrent : own < std::ranges::min(supported));
  const std::string gpu = own == 0 ? "this GPU" : text("this GPU (sm_{})", own);
  const char* const tool = is_compiler ? "compiler" : "library";
  if (is_too_old) {
    return text(
        "{} is too old for the {}\nInstall a build for an earlier CUDA. CUDA 13 needs sm_75 or "
        "later, CUDA 12 needs sm_50, and CUDA 11 needs sm_35. A framework's own builds may start "
        "later "
        "than that.",
        gpu, tool);
  }
  if (own == 0)
    return text(
        "the {} has no code for this GPU\nnvidia-smi --query-gpu=compute_cap --format=csv shows "
        "which it needs.",
        tool);
  return text(
      "{} is too new for the {}\nInstall a build for a later CUDA. sm_80 needs CUDA 11.0 or later, "
      "sm_86 needs 11.1, sm_89 and sm_90 need 11.8, and sm_100 and sm_120 need 12.8. A newer "
      "driver "
      "alone does not help. If only the last digit is beyond what a library lists, it usually "
      "works.",
      gpu, tool);
}

}  // namespace

std::vector<std::string> explanations_of(std::string_view message) {
  const std::vector<std::string> words = words_of(message);
  std::string phrases;
  for (const std::string& word : words) phrases += word + " ";
  std::vector<std::string> all;
  for (const std::optional<std::string>& one :
       {explain_illegal_parameter(words), explain_assertion(phrases),
        explain_architecture(words, phrases)}) {
    if (one) all.push_back(*one);
  }
  for (const KnownMessage& known : kMessages) {
    if (is_in(known, phrases)) all.emplace_back(known.explanation);
  }
  // The numbers and the phrases in such a message are not those of CUDA's errors.
  for (const VendorError* error : all.empty() ? errors_in(message) : errors_named_in(words))
    all.push_back(error_text(*error));
  return all;
}

}  // namespace tg::diagnose
