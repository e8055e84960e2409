// What the host passes to the scan kernel.
#pragma once

#include "check/gpu/state.h"
#include "core/probe.h"

namespace tg {

inline constexpr int kScanThreads = 256;
inline constexpr int kScanWarps = kScanThreads / 32;
inline constexpr int kScanWarpBytes = 4096;

// A matrix as the scan walks it: lines that touch each other are merged.
struct ScanLines {
  const void* data;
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

// One sum of a checksum in f64; see wide.cuh.
struct WideSum {
  double re, im, squares;
};

// The vectors of those checksums, for a problem with D column-major. They lie end to end.
struct WideLayout {
  enum Vector : int { kWeights, kOfA, kProduct, kAddends, kStored, kVectors };

  TG_HOST_DEVICE static constexpr Axis axis(int vector) {
    if (vector == kWeights) return Axis::m;
    return vector == kOfA ? Axis::k : Axis::n;
  }
  // Groups divide a vector as they divide the matrices.
  TG_HOST_DEVICE static constexpr int64_t batch_stride(const Problem& p, int vector) {
    return axis(vector) == p.grouped ? 0 : p.size(axis(vector));
  }
  TG_HOST_DEVICE static constexpr int64_t offset(const Problem& p, int vector) {
    int64_t sums = 0;
    for (int before = 0; before < vector; ++before)
      sums += p.size(axis(before)) + (p.batch - 1) * batch_stride(p, before);
    return sums;
  }
};

// What the scans around a call have to do, given what else runs.
struct ScanTask {
  bool seen = false;            // Something else has already seen every element of D.
  bool read_c = false;          // The scan before the call took its census.
  bool own_arithmetic = false;  // Our kernels ran, which take no liberty that the call allows.
  bool linear = false;          // Checksums of the stored D mean something.
  bool wide_first = false;      // The wide checksums are the screen; otherwise they follow a flag.
  bool by_sample = false;       // There is no screen.
  bool also_sample = false;     // There is one, and the sample is recomputed even if it passes.
  bool repair = false;
  int samples = 0;  // Elements to recompute where lines go unscreened. 0 if it is only a scan.
  Seed seed;
  float* vectors = nullptr;  // The fast checksums', to zero again.
  int64_t floats = 0;
  Sums product;             // Among them: (x A) B.
  WideSum* wide = nullptr;  // Null if there was no memory.
  void* c_copy = nullptr;   // Likewise, or if none is needed.
  ScreenTolerance tolerance;
};

struct ScanParams {
  // Those that a clean call needs come first, since each line of them costs a cache miss.
  ScanState* state;
  ScanReport* report;
  bool before;    // Before the call: `lines` are those of C, and nothing is reported.
  bool captured;  // Into a graph, so it may run many times.
  uint32_t turn;  // Counts the checked calls of the context.
  ScanTask task;
  ScanLines lines;
  Gemm gemm;  // After the call, its C is the copy, or null if the call has overwritten it.
  ErrorModel model;
  const Desk* desk;
  Commons* commons;
  char* stages;
  int64_t stage_bytes;
};

}  // namespace tg
