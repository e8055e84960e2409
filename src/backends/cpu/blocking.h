// How the CPU kernels divide a problem. Pure arithmetic.
//
// A task is a patch of D, through all of k. Tasks share nothing, so threads never wait for each
// other. An element's bits depend on the path and on `depth`, and neither depends on the threads.
#pragma once

#include <array>
#include <string_view>

#include "core/problem.h"

namespace tg::cpu {

enum class Path : uint8_t {
  small,     // All in L1: A is packed only if it must be, and onto the stack.
  packed,    // A block of A is packed into L2, and B streams past it.
  streamed,  // Few columns: A streams from where it lies, a few terms at a time.
  dots,      // Fewer still, and A contiguous along k.
};

inline constexpr std::array<std::string_view, 4> kPathNames = {"small", "packed", "streamed",
                                                               "dot products"};

// Each thread's memory: a block of A, a few columns of B, lines to convert, and sums.
inline constexpr int64_t kMostPackedBytes = 1024 * 1024;
inline constexpr int64_t kColumnsBytes = 512 * 1024;
inline constexpr int64_t kSumsBytes = 1024 * 1024;
inline constexpr int64_t kStackBytes = 32 * 1024;

struct Processor {
  int lanes;  // Of the sums' type.
  int most_vectors;
  int64_t l2_bytes;
  int threads;
};

struct Blocking {
  Path path = Path::packed;
  bool swapped = false;  // The kernels compute the transpose, so that their vectors run along n.
  bool packs_a = false;  // Of the problem as the kernels see it, as are all that follow.
  bool packs_b = false;
  bool buffered = false;  // The sums cannot be kept in D.
  int vectors = 1;        // In a strip of A.
  int threads = 1;
  int64_t depth = 0;  // Terms in a pass.
  int64_t rows = 0;   // Of a task.
  int64_t cols = 0;
  int64_t ahead = 0;  // How far to prefetch along an operand that streams from memory.
};

// The usual blocking, half and twice as deep, and packed whatever the shape.
inline constexpr int kSolutions = 4;
inline constexpr int kAlwaysPacked = 3;

// f64 or f32.
Type sum_type(const Problem& problem);

Blocking make_blocking(const Problem& given, const Processor& processor, int solution,
                       bool uniform_order);

}  // namespace tg::cpu
