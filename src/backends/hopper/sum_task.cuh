// One warp's part of an input's checksum; see input_sums.cuh.
//
// These sums slow the product through their loads, and not through their arithmetic. Each term of a
// sum needs a weight, which may be another load. So a step covers many sums and few terms.
#pragma once

#include "backends/hopper/checksum.cuh"
#include "backends/hopper/largest.cuh"
#include "backends/hopper/params.h"

namespace tg::hopper {

// With kAlong the sums run along the lines. With kOfB the vector is x A, and otherwise it is x.
template <typename T, bool kAlong, bool kOfB>
class SumTask {
 public:
  __device__ __forceinline__ SumTask(const SumJob& job, uint32_t task) : job_(job) {
    const int line = task / job.tasks_over_length * (kAlong ? kHeight : job.span);
    const int position = task % job.tasks_over_length * (kAlong ? job.span : kWidth);
    first_sum_ = kAlong ? line : position;
    term_ = kAlong ? position : line;
    own_ = static_cast<const T*>(job.data) + (line + own_line()) * job.line_stride +
           (position + own_position());
  }

  // Returns the largest magnitude that the thread read, or a NaN if it read one.
  __device__ __forceinline__ float run(uint32_t seed) {
    const int terms = kAlong ? job_.length : job_.lines;
    const int sums = kAlong ? job_.lines : job_.length;
    const int end = min(term_ + job_.span, terms);
    const int64_t advance = kAlong ? kWidth : kHeight * job_.line_stride;

    // These few warps have too few loads in flight to hide the latency of memory, so each lane asks
    // for 64 bytes of a later step.
    constexpr int kStepsAhead = 4;
    const int line = lane() / (kWidth / 32);
    const int position = lane() % (kWidth / 32) * 32;
    const int prefetch_until =
        first_sum_ + (kAlong ? line : position) < sums ? end - (kAlong ? position : line) : 0;
    int64_t ahead = (line - own_line()) * job_.line_stride + (position - own_position()) + advance;
#pragma unroll 1
    for (int step = 1; step < kStepsAhead; ++step, ahead += advance) {
      if (term_ + step * kTerms < prefetch_until) prefetch_to_l2(own_ + ahead);
    }

    LargestOrNan<T> largest;
#pragma unroll 1
    while (term_ < end) {
      const float2 shared = weights_to_share(seed, end);
      const int group_end = min(term_ + kStepsInGroup * kTerms, end);
#pragma unroll 1
      for (int source = 0; term_ < group_end; term_ += kTerms, own_ += advance, source += 4) {
        Elements lines[kLoads];
        load(lines);
        if (term_ + kStepsAhead * kTerms < prefetch_until) prefetch_to_l2(own_ + ahead);
        kAlong ? add_along(lines, shared, source) : add_across(lines, shared, source);
#pragma unroll
        for (const Elements& elements : lines) largest.add(elements);
      }
    }
    kAlong ? store_along(job_.out) : store_across(job_.out);
    return largest.value();
  }

 private:
  static constexpr int kWidth = SumJob::width(kAlong);
  static constexpr int kHeight = SumJob::height(kAlong);
  static constexpr int kTerms = kAlong ? kWidth : kHeight;
  static constexpr int kLoads = 4;
  static constexpr int kLinesInLoad = kHeight / kLoads;
  // A step needs 4 numbers that all lanes share, so the lanes can hold those of 8 steps.
  static constexpr int kStepsInGroup = 8;
  using Elements = LaneElements<T, true>;

  __device__ static int lane() { return threadIdx.x % 32; }
  __device__ static int own_line() { return lane() / (kWidth / 8); }
  __device__ static int own_position() { return lane() % (kWidth / 8) * 8; }

  __device__ __forceinline__ void load(Elements (&lines)[kLoads]) const {
    const int lines_left = job_.lines - (kAlong ? first_sum_ : term_) - own_line();
    load_lines<Caching::in_l2>(lines, own_, kLinesInLoad * job_.line_stride,
                               (lines_left + kLinesInLoad - 1) / kLinesInLoad,
                               job_.length - (kAlong ? term_ : first_sum_) - own_position());
  }

  // Returns what this lane will pass to the others by shuffles in the next steps. If the sums run
  // across the lines, that is one line's weight and its square. Otherwise it is a random factor of
  // x, which the sums of B do not use.
  __device__ __forceinline__ float2 weights_to_share(uint32_t seed, int end) const {
    const int line = term_ + lane();
    if constexpr (kAlong) {
      return {kOfB ? 0 : random_weight(seed, term_ + lane() / 4 * 64 + lane() % 4 * 2), 1};
    } else if constexpr (kOfB) {
      if (line >= end) return {};
      return {__ldcg(job_.weights.weighted + line), __ldcg(job_.weights.squares + line)};
    } else {
      return {weight_of(seed, line), 1};
    }
  }

  __device__ __forceinline__ void add_along(const Elements (&lines)[kLoads], float2 shared,
                                            int source) {
    float2 weights[8];
    if constexpr (kOfB) {
      // A lane beyond the end of the line has loaded zeros, so its weights do not matter. It takes
      // the last ones, so as not to read past the end of the vector.
      const int first = min(term_ + own_position(), job_.length - 8);
      LaneElements<float, true> sums, squares;
      sums.load<Caching::in_l1>(job_.weights.weighted + first, 1);
      squares.load<Caching::in_l1>(job_.weights.squares + first, 1);
#pragma unroll
      for (int e = 0; e < 8; ++e) weights[e] = {sums.at(e), squares.at(e)};
    } else {
#pragma unroll
      for (int e = 0; e < 8; e += 2) {
        const float factor = __shfl_sync(kAllLanes, shared.x, source + e / 2);
        weights[e] = weights[e + 1] = {factor, 1};
      }
#pragma unroll
      for (int e = 0; e < 8; ++e) weights[e].x *= fixed_[e % 2];
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
#pragma unroll
      for (int e = 0; e < 8; ++e) accumulate(totals_[i], lines[i].at(e), weights[e]);
    }
  }

  __device__ __forceinline__ void add_across(const Elements (&lines)[kLoads], float2 shared,
                                             int source) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const float2 weights{__shfl_sync(kAllLanes, shared.x, source + i),
                           kOfB ? __shfl_sync(kAllLanes, shared.y, source + i) : 1};
#pragma unroll
      for (int e = 0; e < 8; ++e) accumulate(totals_[e], lines[i].at(e), weights);
    }
  }

  // Eight lanes hold parts of the same four lines, and each gets one of the eight totals.
  __device__ __forceinline__ void store_along(const Sums& out) const {
    const float total = exchange_and_add(total_of_lane({totals_[0], totals_[1]}),
                                         total_of_lane({totals_[2], totals_[3]}), 4);
    const int line = first_sum_ + (lane() / 4 % 2 * 2 + lane() % 2) * kLinesInLoad + own_line();
    float* const to = out.weighted + lane() / 2 % 2 * (out.squares - out.weighted);
    if (line < job_.lines) add_without_waiting(to + line, total);
  }

  __device__ __forceinline__ void store_across(const Sums& out) const {
    const int first = first_sum_ + own_position();
    if (first >= job_.length) return;
#pragma unroll
    for (int e = 0; e < (kAlong ? 0 : 8); e += 4) {
      const float2* four = totals_ + e;
      add_four(out.weighted + first + e, {four[0].x, four[1].x, four[2].x, four[3].x});
      add_four(out.squares + first + e, {four[0].y, four[1].y, four[2].y, four[3].y});
    }
  }

  // It is add_without_waiting() for adjacent sums.
  __device__ static void add_four(float* to, float4 values) {
    asm volatile("red.relaxed.gpu.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to),
                 "f"(values.x), "f"(values.y), "f"(values.z), "f"(values.w));
  }

  const SumJob& job_;
  int first_sum_;
  int term_;      // The first of the current step.
  const T* own_;  // The lane's first element in that step.
  // Along the lines, a lane's rows of A have only these two fixed factors.
  const float fixed_[2] = {fixed_weight(own_position()), fixed_weight(own_position() + 1)};
  float2 totals_[kAlong ? kLoads : 8] = {};
};

}  // namespace tg::hopper
