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
