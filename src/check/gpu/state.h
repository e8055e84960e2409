// The memory through which the kernels of a check communicate with each other and with the host.
//
//                       one for each   lies in         written by
//   ScanState           call           device memory   the call's kernels
//   ScanReport          call           host memory     the scan kernel; the host acknowledges it
//   HostControl         context        host memory     the host
//   SharedDeviceState   context        device memory   the scan kernels of all calls
//
// No kernel has to initialise a struct here: they start as zeros.
// A line is a column of a column-major D, or a row of a row-major one. An ordinal is the number
// that ordinal_of() gives to an element of D.
#pragma once

#include "core/checksum_weights.h"
#include "core/evidence.h"
#include "core/excerpt.h"

namespace tg {

inline constexpr int kPackedIndexBits = 44;

// Packs the leading 20 bits of a positive score above an index, so that atomicMax keeps the index
// with the highest score.
TG_HOST_DEVICE inline unsigned long long pack_score(float score, uint64_t index) {
  uint32_t bits = 0;
  memcpy(&bits, &score, sizeof bits);
  return uint64_t{bits >> 11} << kPackedIndexBits | index;
}

TG_HOST_DEVICE inline float unpack_score(uint64_t packed) {
  const auto bits = static_cast<uint32_t>(packed >> kPackedIndexBits << 11);
  float score = 0;
  memcpy(&score, &bits, sizeof score);
  return score;
}

TG_HOST_DEVICE constexpr uint64_t unpack_index(uint64_t packed) {
  return packed & ((uint64_t{1} << kPackedIndexBits) - 1);
}

// The residual that a line's checksum may have is the sum of four terms.
struct ChecksumTolerance {
  double sum;             // The error of the summation, relative to the line's norm.
  double rounding;        // The error of rounding to D's type, relative to the line's norm.
  double sum_floor;       // The absolute error of flushed terms, before alpha and the scales.
  double rounding_floor;  // The absolute error of rounding subnormal results.
};

// Returns the largest norm that a line of D can have, by the Cauchy-Schwarz inequality, given the
// norm of its terms and the square root of k + 2. A larger line would otherwise widen its own
// tolerance.
template <typename Real>
TG_HOST_DEVICE Real largest_norm(Real norm_of_terms, Real root_of_k, Real rounding_floor) {
  return 2 * root_of_k * norm_of_terms + rounding_floor;
}

// A search of a column-major D for rows that are small. See small_rows.cuh.
struct SmallRowSearch {
  Operand d;
  const void* data = nullptr;
  int64_t m = 0;
  int64_t n = 0;
  int64_t batches = 0;
  float share = 0;  // A small element's square is at most this share of its column's squared norm.

  SmallRowSearch() = default;
  TG_HOST_DEVICE SmallRowSearch(const Gemm& gemm, const ChecksumTolerance& tolerance)
      : d(gemm.problem.d),
        data(gemm.operands.d),
        m(gemm.problem.m),
        n(gemm.problem.n),
        batches(gemm.problem.grouped == Axis::n ? 1 : gemm.problem.batch) {
    int binades = tolerance.sum + tolerance.rounding > 0x1p-10 ? 5 : 10;
    // With few columns to go by, an ordinary row would often look small by chance.
    if (n > 0 && n < 4) binades = 30 / static_cast<int>(n);
    share = ldexpf(1, -2 * binades) / static_cast<float>(m);
  }

  // Where one thread looks: in a row, at columns that lie `step` apart.
  struct Start {
    uint32_t batch, row, column, step;
  };

  // `index` is below rows().
  TG_HOST_DEVICE Start start(uint32_t index, uint32_t seed) const {
    const auto rows = static_cast<uint32_t>(m);
    const uint32_t row = (index + seed) % static_cast<uint32_t>(m * batches);
    const auto step = static_cast<uint32_t>(n < 4 ? 1 : n / 4);
    return {row / rows, row % rows, seed % step, step};
  }

  // Returns the number of rows to look at. Each call starts at another row.
  TG_HOST_DEVICE int64_t rows() const {
    constexpr int64_t kMost = 1 << 16;
    const bool fits_32_bits = m * batches <= UINT32_MAX && n <= INT32_MAX;
    return m < 2 || is_integer(d.type) || !fits_32_bits ? 0
                                                        : clamped<int64_t>(m * batches, 0, kMost);
  }
};

// The lines of D whose checksum failed.
struct Suspects {
  static constexpr int kBuckets = 4;

  uint32_t count;    // The number of lines that failed.
  uint32_t skipped;  // Set if a line was not compared, because its inputs are not finite.
  // The lines to recompute. Line i falls in bucket i % kBuckets, and each bucket keeps its worst
  // line as a pack_score(), or 0 if it has none.
  unsigned long long worst[kBuckets];

  // Any thread may call it, for a line whose residual is `excess` times the allowed one.
#ifdef __CUDACC__
  __device__ void flag(uint64_t line, float excess) {
    atomicAdd(&count, 1);
    atomicMax(&worst[line % kBuckets], pack_score(excess, line));
  }
#endif
};

// The results of recomputing elements of D. confirm_element() writes it.
struct Recomputed {
  uint32_t wrong;  // The number of elements beyond their bound.
  uint32_t lines;  // A bit for each bucket of Suspects::worst whose line has a wrong element.
  // The ordinals of the element furthest beyond its bound, and of the one furthest beyond its usual
  // limit. Each is a pack_score().
  unsigned long long worst;
  unsigned long long least_precise;
  PrecisionTally tally;
  // The bounding box of the wrong elements, with rows at index 0 and columns at index 1. The first
  // row and column are stored as bitwise complements, so that atomicMax finds the lowest.
  uint32_t inverted_first[2];
  uint32_t end[2];
};

// The counters of a BlockTaskQueue.
struct TaskQueueState {
  uint32_t taken;      // The number of tasks that blocks have taken.
  uint32_t done;       // The number of tasks that they have finished.
  uint32_t decisions;  // The results of decide(), from the lowest bit up.
};

enum Matrix : int { kMatrixA, kMatrixB, kMatrixD, kMatrices };

// The working memory of one call's check. The scan kernel leaves it zeroed, except that a slot for
// graphs keeps `scans`, `faults` and `replay_ticks` for good.
struct alignas(16) ScanState {
  uint32_t scans;  // The number of finished scans.
  // Each matrix's largest magnitude_bits(), which also show a NaN or an Inf.
  uint32_t largest[kMatrices];
  // The blocks' votes on the f32 checksums; see comparison.cuh.
  unsigned long long votes;
  uint32_t helpers;       // See fault_helpers.cuh.
  uint32_t blocks_done;   // The counter of finishes_last().
  uint32_t faults;        // The number of scans that found a fault.
  uint32_t replay_ticks;  // See ReplayGate.
  uint32_t fingerprint;   // Of A, if it may be a constant; see weight_table.h.
  InputSumsState inputs;
  uint8_t flagged;  // Set by the scan of a tensor that holds a NaN.
  // Set if the f32 checksum of some column has failed, or if a kernel that compares checksums in
  // the scan kernel's place has found anything.
  uint8_t failed_columns;
  uint8_t unfit_sums;  // Set if the remembered sums were found to be out of date.
  uint8_t changed;     // Set if the inputs no longer give the sums that they gave earlier.
  uint8_t small_rows;  // Set if some rows of D are so small that they need a check of their own.
  TaskQueueState before, after;  // For the scan kernels before and after the call.
  unsigned long long fault_at;   // The ordinal of the element around which the capture is made.
  NonFiniteCounts c, d;
  Suspects suspects;
  Recomputed recomputed;
};

// The verdict on one call, which the host polls. A call in a graph adds to the counts at every
// replay, and its flags stay set.
struct alignas(16) ScanReport {
  // The number of finished scans. It is written last, in one store together with `largest`.
  uint32_t scans;
  uint32_t largest[kMatrices];
  uint32_t faults;
  // The value of `faults` that the host has acknowledged. The GPU replaces `evidence` only when the
  // two are equal.
  uint32_t faults_read;
  uint32_t repairs;
  uint32_t suspects;     // The number of suspect lines, in the last scan that had any.
  uint32_t fingerprint;  // A copy of ScanState::fingerprint.
  uint8_t partial;       // Set if a line was neither cleared nor proved wrong.
  uint8_t needed_c;      // Set if a suspect could not be confirmed, because C was overwritten.
  uint8_t changed;       // Set if an input changed during the call.
  uint8_t only_scanned;  // Set if a replay was scanned, because sampling left it out.
  uint8_t buffer;        // The CaptureBuffer that holds the capture, plus 1, or 0 if there is none.
  uint8_t failed;        // Set if a factorisation reported a singular or an indefinite matrix.
  Evidence evidence;
};

// What precedes the remembered sums of one matrix in device memory; see weight_table.h.
struct alignas(16) WeightHeader {
  uint32_t renewals;  // It is part of the seed of x, so raising it makes the sums out of date.
  uint32_t tag;       // A hash of that seed and of the matrix's fingerprint.
  uint32_t largest;   // The matrix's largest magnitude_bits().
  uint32_t may_have_small_rows;
};
inline constexpr int kWeightHeaderBytes = 32;

// The buffers in host memory that hold a capture until the host has written its file. An f16
// overflow, which a loss scaler may well recover from, has a buffer of its own, so that it cannot
// crowd out a real fault.
enum CaptureBuffer : int { kOverflowBuffer, kFaultBuffer, kCaptureBuffers };
inline constexpr int64_t kCaptureHeaderBytes = 256;  // It holds an Excerpt. The tensors follow.
static_assert(sizeof(Excerpt) <= kCaptureHeaderBytes);

// What the host tells the scan kernels of a context.
struct HostControl {
  uint32_t kinds_to_capture;  // A bit for each Kind.
  // How often the host has emptied each buffer. A buffer is free when this equals its count in
  // SharedDeviceState::buffers_taken.
  uint32_t buffers_freed[kCaptureBuffers];
  uint32_t rounds;   // The number of passes over the slots that the Collector has finished.
  uint32_t hold_us;  // The longest that a stream waits for a finding to be written.
};

// What the scan kernels of a context share with each other.
struct SharedDeviceState {
  uint32_t buffers_taken[kCaptureBuffers];  // How often a kernel has claimed each buffer.
  // The ScanParams::sequence of the latest call in a run of consecutive non-finite results that
  // began with an f16 overflow, or 0.
  uint32_t last_overflow_sequence;
  // The GPU's time at the latest NaN or Inf, and at the latest fault of another kind.
  unsigned long long last_fault_ns[2];
  // The GPU's time at which the checks of small rows are paid for. See small_rows.cuh.
  long long small_rows_paid_ns;
  long long small_rows_seen_ns;  // The GPU's time when a small row was last found.
  float one;  // Every element of the vector that sums a bias gradient. The host sets it.
};

}  // namespace tg
