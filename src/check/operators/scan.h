// What is passed to and from the scan of one PyTorch operator's tensors.
//
// Python, the host and a kernel all share these structs. python/truegemm/_ops/scanner.py and
// operands.py pack them by hand, so a change here needs one there.
#pragma once

#include <cstdint>

#include "core/type.h"

namespace tg::operators {

inline constexpr int kMostAxes = 6;
// So many fit in a kernel's 4 KiB of arguments. Most operators have few, and launch faster with the
// smaller struct.
inline constexpr int kMostTensors = 28;
inline constexpr int kFewTensors = 5;
// The kinds of value that are not finite are NaN, +Inf and -Inf, in that order.
inline constexpr int kKinds = 3;
// A warp, or the host's one thread, reads this many bytes at a time.
inline constexpr int kPieceBytes = 4096;

// Scans are numbered from 1, in the order in which they were submitted.
using Ticket = uint64_t;
// The largest magnitudes of this many scans are remembered, by their tickets' remainders.
inline constexpr Ticket kRememberedScans = 1 << 16;

struct Tensor {
  const char* data;
  // The scan that has bounded this tensor's magnitudes before the operator ran, or 0.
  Ticket earlier;
  bool is_output;
  // A foreach operator has a part for each member of its lists. A part's tensors are adjacent, and
  // its outputs come first.
  uint8_t part;
  alignas(8) Type type;  // It is none for one that cannot hold a NaN, and is only copied.
  uint8_t element_bytes;
  uint8_t axes;
  bool is_dense;  // Its elements have no gaps, although its axes may be in any order.
  int64_t elements;
  int64_t sizes[kMostAxes];
  int64_t strides[kMostAxes];  // In elements.

  TG_HOST_DEVICE int64_t bytes() const { return elements * element_bytes; }
  TG_HOST_DEVICE int64_t pieces() const { return (bytes() + kPieceBytes - 1) / kPieceBytes; }
};
static_assert(sizeof(Tensor) == 136);

// When a scan copies the tensors of a part, for a capture.
enum class Copying : uint8_t {
  if_new,      // If an output has a NaN or an Inf, and no input had one.
  if_new_nan,  // The operator was given an Inf, so only a NaN is news.
  always,      // The tensors are results that the host is waiting to read.
};

struct Request {
  void* stream;
  // Unless `gain` is 0, no output can exceed gain * x^power. Here x is the sum of the `earlier`
  // bounds, or their product if `multiplies`, with each counted as at least 1. If that is below
  // `limit`, the outputs must be finite, and are not read.
  double gain;
  double limit;
  uint8_t power;
  bool multiplies;
  bool is_pointwise;
  Copying copying;
  int32_t tensors;  // How many follow.
};
static_assert(sizeof(Request) == 32);

struct TensorReport {
  int64_t count[kKinds];
  int64_t first[kKinds];  // The flat index of the element of that kind that is first in memory.
  // For an input of a pointwise operator, the bits that went into those elements of the output.
  uint64_t value[kKinds];
  // Where its copy is in the ring of copies, or -1. A dense tensor keeps its strides, and any other
  // becomes contiguous.
  int64_t copy;
};

// A scan writes one only if an output is not finite, or if it is to copy always.
struct Report {
  Ticket ticket;
  int64_t elapsed_ns;  // The time since the device's previous scan ended.
  // The bytes that it took from the ring of copies, counted from the ring's first use.
  uint64_t copies_begin;
  uint64_t copies_end;
  TensorReport tensors[kMostTensors];
};

// The working memory of one scan. It is zero before, and the scan leaves it so.
struct Tally {
  uint32_t largest;  // The outputs' largest magnitude_bits().
  uint64_t count[kMostTensors][kKinds];
  uint64_t inverted_first[kMostTensors][kKinds];  // Inverted, so that the largest is the first.
  uint64_t copy[kMostTensors];                    // TensorReport::copy, plus 1.
};

// What the scans of one device keep in its memory.
struct History {
  uint64_t copied_bytes;  // All that was ever taken from the ring of copies.
  int64_t last_end_ns;
  uint32_t largest[kRememberedScans];  // As magnitude_bits().
};

struct Task {
  Request request;
  Ticket ticket;
  History* history;
  void* state;  // The Tally, and on a GPU what else its blocks share.
  // These three are in host memory. The status becomes twice the ticket, plus 1 with a report.
  uint64_t* status;
  Report* report;
  char* ring;
  uint64_t ring_bytes;
  uint64_t ring_limit;  // The host has yet to read what a copy beyond this would overwrite.
  uint64_t most_copied_bytes;
};

template <int kTensors>
struct Arguments {
  Task task;
  Tensor tensors[kTensors];
};

// The size of Task::state.
inline constexpr int kStateBytes = sizeof(Tally) + 16;

}  // namespace tg::operators
