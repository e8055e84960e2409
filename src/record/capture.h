// A capture holds a bad call's inputs, its output and its environment, as a safetensors file.
//
// capture_contents.cpp decides what to keep of each kind of operation. capture.cpp writes the file,
// and knows only named tensors. docs/formats.md describes the format.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/excerpt.h"
#include "core/finding.h"
#include "core/operation.h"
#include "core/status.h"

namespace tg {

// A product is still written in format 1, so that earlier releases can read its capture.
inline constexpr int kProductCaptureFormat = 1;
inline constexpr int kCaptureFormat = 2;
inline constexpr int kOperatorCaptureFormat = 3;

// The tensors of a product, in the order of Excerpt::Tensor.
inline constexpr std::array<const char*, Excerpt::kTensors> kTensorNames = {
    "A", "B", "C", "D", "bias", "scale_a", "scale_b"};
// The safetensors name of each Type. A complex tensor has a last axis of 2.
inline constexpr std::array<const char*, kTypes.size()> kDtypes = {
    "", "F64", "F32", "F16", "BF16", "F8_E4M3", "F8_E5M2", "F64", "F32", "I8", "I32"};
inline constexpr std::array<const char*, 3> kFillNames = {"full", "upper", "lower"};
inline constexpr std::array<const char*, 4> kAxisNames = {"none", "m", "n", "k"};

// A routine's outputs have this after their names, since some have the names of inputs.
inline constexpr std::string_view kOutputSuffix = "_out";

struct CapturedTensor {
  std::string name;
  Excerpt::Block block;  // The part of the tensor that is kept.
  bool is_output = false;
  // Its bytes come from the first of these three that is set.
  std::string saved;
  const char* packed = nullptr;  // The block in row-major order, as a GPU has copied it.
  std::function<Number(const Position&)> element;
};

// A Capture refers to the call's memory, so it must be written before the program continues.
struct Capture {
  int format = kCaptureFormat;
  std::string call;  // The JSON that describes the call.
  bool batched = false;
  std::vector<CapturedTensor> tensors;

  // A product is of no use if not even one element's inputs fit.
  bool is_useful() const { return !tensors.empty() || format != kProductCaptureFormat; }

  // Copies the output, which a repair is about to overwrite.
  void save_output();
};

// Captures an operation in host memory. `saved` has its inputs as they were before the call. If
// that takes more than `most_bytes`, a product keeps only the part around the fault, and another
// routine only the arguments that are not arrays.
Capture capture_of(const Operation& saved, const Operation& called, const Position& fault,
                   int64_t most_bytes);
// Captures a product whose excerpt a GPU has copied to `tensors`.
Capture capture_of(const Gemm& gemm, const Excerpt& excerpt, const char* tensors);
// The same for another routine. The excerpt has its scalars, and one member of its batch or none.
Capture capture_of(const RoutineCall& call, const Excerpt& excerpt, const char* tensors);

// Returns the variables that steer BLAS, OpenMP, CUDA or truegemm. The others may hold secrets.
std::map<std::string, std::string> variables_to_capture(const char* const* environment);

// The file is readable by its owner alone, and is either whole or absent.
Status write_capture(const std::string& path, const Capture& capture, const Finding& finding,
                     const std::map<std::string, std::string>& variables);

}  // namespace tg
