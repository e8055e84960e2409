// A bad call's operands, output and environment, as a safetensors file. docs/formats.md describes
// it.
#pragma once

#include <map>
#include <string>

#include "core/excerpt.h"
#include "core/finding.h"
#include "core/status.h"

namespace tg {

inline constexpr int kCaptureFormat = 1;

inline constexpr std::array<const char*, Excerpt::kTensors> kTensorNames = {
    "A", "B", "C", "D", "bias", "scale_a", "scale_b"};
// By Type. A complex tensor has a last axis of 2.
inline constexpr std::array<const char*, kTypes.size()> kDtypes = {
    "", "F64", "F32", "F16", "BF16", "F8_E4M3", "F8_E5M2", "F64", "F32", "I8", "I32"};
inline constexpr std::array<const char*, 3> kFillNames = {"full", "upper", "lower"};
inline constexpr std::array<const char*, 4> kAxisNames = {"none", "m", "n", "k"};

struct Capture {
  const Gemm& gemm;  // With C as it was before the call, or null.
  Excerpt excerpt;
  const char* tensors = nullptr;  // As a GPU has left them; otherwise they are read from `gemm`.
  std::string output;

  // Before a repair overwrites D.
  void keep_output();
};

// Those that steer BLAS, OpenMP, CUDA or truegemm. The others may hold secrets.
std::map<std::string, std::string> variables_to_capture(const char* const* environment);

// Readable by its owner alone, and either whole or absent.
Status write_capture(const std::string& path, const Capture& capture, const Finding& finding,
                     const std::map<std::string, std::string>& variables);

}  // namespace tg
