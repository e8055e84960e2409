// Reads the caller's A or B, in any layout and at any alignment.
#pragma once

#include "backends/hopper/split/params.h"

namespace tg::hopper::split {

// Copies one segment of 64 lines to to[line * kPitch + term], with zeros beyond the matrix. A whole
// block of 256 threads calls it. Neighbouring threads read neighbouring elements, and each has 32
// loads in flight, which is enough to reach the memory's bandwidth without vector loads.
template <int kPitch>
__device__ __forceinline__ void load_piece(const Source& source, int batch, int first_line,
                                           int segment, float* to) {
  constexpr int kLoads = kSplitLines * kSegment / kSplitThreads;
  const int thread = threadIdx.x;
  const bool by_lines = source.terms_adjacent();
  const int own_line = by_lines ? thread / kSegment : thread % kSplitLines;
  const int own_term = by_lines ? thread % kSegment : thread / kSplitLines;
  const int line = first_line + own_line;
  const int term = source.first_term(segment) + own_term;

  // A thread's lines are 2 apart, so they all take the same part with the same sign.
  const bool times_im_b = source.complex && segment % 2 == 1;
  const bool imaginary = times_im_b != (source.doubles_lines && line % 2 == 1);
  const bool negated = imaginary && source.conjugate != (source.doubles_lines && times_im_b);

  const int halving = source.doubles_lines ? 1 : 0;
  const float* from = source.origin.of(batch) + (line >> halving) * source.line_stride +
                      term * source.term_stride + (imaginary ? 1 : 0);
  const int64_t stride = by_lines ? (2 >> halving) * source.line_stride : 4 * source.term_stride;
  int count = by_lines ? ceil_div(source.lines - line, 2) : ceil_div(source.terms - term, 4);
  if (line >= source.lines || term >= source.terms) count = 0;

  float values[kLoads];
#pragma unroll
  for (int i = 0; i < kLoads; ++i, from += stride) values[i] = i < count ? __ldg(from) : 0;
  to += own_line * kPitch + own_term;
#pragma unroll
  for (int i = 0; i < kLoads; ++i, to += by_lines ? 2 * kPitch : 4)
    *to = negated ? -values[i] : values[i];
}

}  // namespace tg::hopper::split
