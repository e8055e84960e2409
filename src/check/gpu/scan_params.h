// What the host passes to the scan kernel.
#pragma once

#include "check/gpu/short_check_params.h"
#include "core/long_sum_model.h"

namespace tg {

inline constexpr int kScanThreads = 256;
inline constexpr int kScanWarps = kScanThreads / 32;
// With more blocks on an SM, the fault handler would have too few registers.
inline constexpr int kScanBlocksPerSm = 2;
// The most bytes in a piece, which is the part of a line that one warp reads.
inline constexpr int kScanWarpBytes = 4096;

// A matrix in the form in which the scan reads it. Lines that are adjacent in memory are merged.
struct ScanLines {
  const void* data;
  int64_t line_bytes;
  int64_t lines;  // The number of lines in each member of the batch.
  int64_t batches;
  int64_t line_stride;  // Both strides count bytes.
  int64_t batch_stride;

  TG_HOST_DEVICE constexpr int64_t pieces_per_line() const {
    return ceil_div(line_bytes, int64_t{kScanWarpBytes});
  }
  TG_HOST_DEVICE constexpr int64_t pieces() const { return pieces_per_line() * lines * batches; }
};

// One sum of a checksum in f64; see f64_checksum.cuh.
struct F64Sum {
  double re, im, squares;
};

// The layout of the f64 checksums' vectors, which are stored one after the other. The problem must
// have D column-major.
struct F64Layout {
  // In order: x, x A, (x A) B, beta x C + x bias, x D, and a place to keep a copy of (x A) B.
  enum Vector : int { kWeights, kOfA, kProduct, kAddends, kStored, kSaved, kVectors };

  TG_HOST_DEVICE static constexpr Axis axis(int vector) {
    if (vector == kWeights) return Axis::m;
    return vector == kOfA ? Axis::k : Axis::n;
  }
  // Where the groups divide an axis of the matrices, they share one vector along it too.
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

// How a call on the GPU is checked. Every mode finds each NaN and Inf in D.
enum class CheckMode : uint8_t {
  // For CheckLevel::scan. Either the scan kernel reads D, or the plan's own kernel does.
  scan,
  fused_scan,
  // The usual way to verify a call. The second also recomputes a sample when the checksums pass.
  f32_checksums,
  f32_checksums_and_sample,
  // For the types and forms that the f32 checksums cannot handle.
  f64_checksums,
  // For a product whose vectors do not fit in memory; see sliced_checksum.h.
  sliced_checksums,
  // Where no checksum applies, or there is no memory for one, only a sample is recomputed.
  scan_and_sample,
  fused_scan_and_sample,
};

// Returns whether the scan kernel has to look for NaNs in D, because nothing else reads all of it.
TG_HOST_DEVICE constexpr bool scan_kernel_reads_d(CheckMode mode) {
  return mode == CheckMode::scan || mode == CheckMode::scan_and_sample;
}

// Returns whether a sample takes the place of the checksums.
TG_HOST_DEVICE constexpr bool verifies_by_sample(CheckMode mode) {
  return mode == CheckMode::scan_and_sample || mode == CheckMode::fused_scan_and_sample;
}

// Returns whether a sample is recomputed even when nothing looks wrong.
TG_HOST_DEVICE constexpr bool always_samples(CheckMode mode) {
  return verifies_by_sample(mode) || mode == CheckMode::f32_checksums_and_sample;
}

// Where the f32 checksums get x A from.
enum class WeightMode : uint8_t {
  read,         // They read A.
  remembered,   // They use remembered sums, and the scan kernel renews those when it has to.
  short_check,  // The same, and the scan kernel also does the rest; see short_check.cuh.
  // B is multiplied by remembered sums as they are, and the scan kernel tests them afterwards.
  tested_later,
};

// What the scan kernels before and after a call have to do.
struct ScanTask {
  CheckMode mode = CheckMode::scan;
  WeightMode weights = WeightMode::read;
  bool repair = false;
  bool has_row_scales = false;   // Whether `product` includes the scales of A's rows.
  bool has_fingerprint = false;  // Whether ScanState::inputs has the fingerprint of the inputs.
  // Whether F64Kernels or SlicedChecksum takes and compares the checksums.
  bool compared_elsewhere = false;
  // Launch the kernel before the call, whatever the mode. It may have remembered sums to renew, or
  // a graph's nodes may have to stay the same.
  bool always_before = false;
  ReplayGate gate;
  int samples = 0;  // The size of a sample, in elements. It is 0 if the call is only scanned.
  Seed seed;
  float* vectors = nullptr;    // The memory of the f32 checksums, which the scan zeroes again.
  int64_t floats = 0;          // The length of `vectors`.
  Sums product;                // The f32 sums (x A) B, which lie in `vectors`.
  F64Sum* f64_sums = nullptr;  // The memory of the f64 checksums, or null if there was none.
  void* c_copy = nullptr;      // The copy of C, or null if none is needed or there was no memory.
  // The largest magnitude_bits() in C, if the f32 checksums have just read it, and otherwise null.
  const uint32_t* largest_in_c = nullptr;
  ChecksumTolerance tolerance;
};

// What they also need for the f32 checksums.
struct ChecksumTask {
  ComparisonTask comparison;
  // The rest are only for remembered sums.
  WeightHeader* header = nullptr;
  WeightTask weights;
  ShortCheck short_check;
};

struct ScanParams {
  // The fields that a clean call needs come first, because each cache line of the parameters costs
  // a miss. The tests' stand-in driver depends on the layout of the first three.
  ScanState* state;
  ScanReport* report;
  bool before;        // Set before the call. `lines` are then those of C, and nothing is reported.
  bool captured;      // Set if the launch is captured in a graph, and so may run many times.
  uint32_t sequence;  // Numbers the context's checked calls, in the order of enqueuing.
  WeightHeader* weight_header;  // Null unless the check has a place for remembered sums.
  bool is_gated;                // Whether `task.gate` may be closed.
  bool has_f32_checksums;
  bool is_short;    // Whether `short_check` applies.
  bool tests_sums;  // Whether `task.weights` is WeightMode::tested_later.
  ComparisonTask comparison;
  ShortCheck short_check;
  WeightTask weights;
  ScanTask task;
  ScanLines lines;
  Gemm gemm;  // After the call, its C is the copy, or null if the call has overwritten it.
  ErrorModel model;
  LongSumModel long_sum_model;
  double least_kept_factor;  // See check/kept_non_finite.h.
  const HostControl* control;
  SharedDeviceState* shared;
  char* capture_buffers;
  int64_t capture_bytes;
};

}  // namespace tg
