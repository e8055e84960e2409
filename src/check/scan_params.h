// What the host passes to the scan kernel.
#pragma once

#include "core/scan_layout.h"

namespace tg {

inline constexpr int kScanThreads = 256;
inline constexpr int kScanWarpBytes = 4096;

// A matrix as the scan walks it: lines that touch each other are merged.
struct ScanLines {
  const void* data;
  Type type;
  int64_t line_bytes;
  int64_t lines;  // In each batch.
  int64_t batches;
  int64_t line_stride;  // In bytes, as is the next.
  int64_t batch_stride;

  TG_HOST_DEVICE constexpr int64_t pieces_per_line() const {
    return ceil_div(line_bytes, int64_t{kScanWarpBytes});
  }
  TG_HOST_DEVICE constexpr int64_t pieces() const { return pieces_per_line() * lines * batches; }
};

// What the scan behind a call has to do, given what came before it.
struct ScanTask {
  bool only_if_suspect = false;  // Something else has already seen every element.
  bool own_arithmetic = false;   // Our kernels ran, which take no liberty that the call allows.
  float* vectors = nullptr;      // The checksums', to zero again.
  int64_t floats = 0;
};

struct ScanParams {
  Gemm gemm;  // Its C is null once the call has overwritten it.
  ScanLines lines;
  ScanTask task;
  ErrorModel model;
  ScanState* state;
  ScanReport* report;
  bool of_c;  // Before the call: take C's census and leave it in `state`.

  bool captured;  // Into a graph, so it may run many times.
};

}  // namespace tg
