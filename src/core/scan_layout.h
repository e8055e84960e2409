// The memory through which a GPU scan, a kernel with a fused scan and the host talk.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>

#include "core/error_model.h"
#include "core/problem.h"

namespace tg {

// Classes of non-finite value, in the order in which they are reported.
enum NonFinite : int { kNan, kPlusInf, kMinusInf, kNonFiniteClasses };

TG_HOST_DEVICE constexpr NonFinite class_of(double non_finite) {
  if (non_finite > 0) return kPlusInf;
  return non_finite < 0 ? kMinusInf : kNan;
}

// The non-finite values of a matrix. All zeros means none, so that zeroed memory is a fresh one.
struct Census {
  unsigned long long count[kNonFiniteClasses];      // The type that CUDA's atomics take.
  unsigned long long not_first[kNonFiniteClasses];  // Complement of the lowest ordinal.
};

// Numbers the elements of D row by row, whatever its layout.
TG_HOST_DEVICE constexpr uint64_t ordinal_of(const Problem& problem, const Position& at) {
  return static_cast<uint64_t>((at.batch * problem.m + at.row) * problem.n + at.col);
}

TG_HOST_DEVICE constexpr Position position_of(const Problem& problem, uint64_t ordinal) {
  const auto index = static_cast<int64_t>(ordinal);
  return {index / problem.n / problem.m, index / problem.n % problem.m, index % problem.n};
}

// In a D that the groups share: the group that holds an element, or problem.batch if none does.
TG_HOST_DEVICE constexpr int64_t group_of(const Gemm& gemm, int64_t row, int64_t col) {
  const int64_t index = gemm.problem.grouped == Axis::m ? row : col;
  int64_t group = 0;
  while (group < gemm.problem.batch && !gemm.range(gemm.problem.grouped, group).holds(index))
    ++group;
  return group;
}

// The class to report, or kNonFiniteClasses. -Inf that C brought in is a mask, not a fault.
TG_HOST_DEVICE constexpr NonFinite class_to_report(const Census& d, const Census& c) {
  if (d.count[kNan] > 0) return kNan;
  if (d.count[kPlusInf] > 0) return kPlusInf;
  // A negative beta turns +Inf into the mask.
  const bool masked = d.count[kMinusInf] <= c.count[kMinusInf] + c.count[kPlusInf];
  return masked ? kNonFiniteClasses : kMinusInf;
}

// Bit sets of NonFinite classes, for what feeds one element of D.
struct Taints {
  uint32_t a, b, c, bias, scale;
};

TG_HOST_DEVICE constexpr uint32_t taint_of(double value) {
  return value - value == 0 ? 0 : 1U << class_of(value);
}

TG_HOST_DEVICE constexpr uint32_t taint_of(const Census& census) {
  uint32_t taint = 0;
  for (int i = 0; i < kNonFiniteClasses; ++i) taint |= census.count[i] > 0 ? 1U << i : 0;
  return taint;
}

// Packs a positive score with an index, so that atomicMax keeps the index of the highest.
TG_HOST_DEVICE inline unsigned long long ranked(float score, uint64_t index) {
  uint32_t bits = 0;
  memcpy(&bits, &score, sizeof bits);
  return uint64_t{bits >> 11} << 44 | index;
}

TG_HOST_DEVICE constexpr uint64_t ranked_index(uint64_t packed) { return packed << 20 >> 20; }

// What the checksums make of D's lines.
struct Screen {
  static constexpr int kConfirmed = 4;

  uint32_t suspects;
  uint32_t skipped;                      // Set if some line's inputs are not finite.
  unsigned long long worst[kConfirmed];  // Of each residue of the line's number, ranked.
};

// What recomputing those lines found.
struct WrongElements {
  uint32_t elements;
  uint32_t buckets;          // A bit for each of Screen::worst.
  unsigned long long worst;  // Its ordinal, ranked.
};

// All that the host needs to explain the most wrong, or else the first non-finite, element of D.
struct Evidence {
  Position at;
  double got;
  int64_t elements;
  Taints taints;
  ExactElement exact;
  uint32_t suspect_lines;
  uint32_t wrong_lines;  // 0 for a non-finite element.
  double bound;
};

// When the call has overwritten C, all that is known of it is its census: it may have been large.
TG_HOST_DEVICE constexpr void allow_for_lost_c(Evidence& evidence, const Census& c) {
  evidence.taints.c = taint_of(c);
  evidence.exact.addends = std::numeric_limits<double>::infinity();
}

// In device memory, one for each call in flight. The scan leaves it zeroed, but for the counts
// that it keeps when it is captured in a graph.
struct ScanState {
  uint32_t scans;
  uint32_t faults;
  uint32_t suspect;  // Set by a fused scan that stored a non-finite value.
  uint32_t blocks_done;
  Census c, d;
  Screen screen;
  WrongElements wrong;
};

// In host memory that the GPU writes. A captured graph adds to the counts at every replay.
struct ScanReport {
  uint32_t scans;  // Written last.
  uint32_t faults;
  uint32_t suspects;  // In the last scan that had any.
  uint32_t partial;   // Set if a line was neither cleared nor proved wrong.
  Evidence first_fault;
};

}  // namespace tg
