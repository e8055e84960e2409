// The matrix-vector products of the f32 checksums. Each reads its matrix once, and is bound by
// memory. A block does one part of a GemvJob, and adds its sums to the job's output with atomics.
#pragma once

#include "check/gpu/f32_checksum_params.h"
#include "check/gpu/warp_max.cuh"
#include "core/element.cuh"

namespace tg {

inline constexpr unsigned kAllLanes = 0xffffffff;

// The 8 elements that one lane loads from a line. They are adjacent if kVectors is set, and
// otherwise 32 apart.
template <typename T, bool kVectors>
struct LaneElements {
  static constexpr int kLines = loads_at_once(kVectors, sizeof(T));
  using Word = std::conditional_t<sizeof(T) == 1, uint2, uint4>;
  using Bits = std::conditional_t<sizeof(T) == 1, uint8_t,
                                  std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>>;
  static constexpr int kWords = 8 * sizeof(T) / sizeof(Word);
  static constexpr int kApart = kVectors ? 1 : 32;

  std::conditional_t<kVectors, Word[kWords], Bits[8]> raw;

  // `own` points to the lane's first element. Elements at `count` or more from it are read as
  // zeros. kReadOnly promises that the running kernel does not write them.
  template <bool kReadOnly = true>
  __device__ __forceinline__ void load(const T* own, int count) {
    const auto read = [](const auto* from) { return kReadOnly ? __ldg(from) : __ldca(from); };
    if constexpr (kVectors) {
#pragma unroll
      for (int i = 0; i < kWords; ++i)
        raw[i] = count > 0 ? read(reinterpret_cast<const Word*>(own) + i) : Word{};
    } else {
#pragma unroll
      for (int e = 0; e < 8; ++e)
        raw[e] = kApart * e < count ? read(reinterpret_cast<const Bits*>(own) + kApart * e) : 0;
    }
  }

  __device__ __forceinline__ float at(int e) const {
    if constexpr (kVectors && std::is_same_v<T, __nv_bfloat16>) {
      const uint32_t pair = reinterpret_cast<const uint32_t*>(raw)[e / 2];
      return __uint_as_float(e % 2 == 0 ? pair << 16 : pair & 0xffff0000);
    } else if constexpr (kVectors && sizeof(T) == 1) {
      // One instruction converts two elements.
      const uint32_t four = reinterpret_cast<const uint32_t*>(raw)[e / 4];
      const __half2 pair =
          __nv_cvt_fp8x2_to_halfraw2(e % 4 < 2 ? four & 0xffff : four >> 16,
                                     std::is_same_v<T, __nv_fp8_e4m3> ? __NV_E4M3 : __NV_E5M2);
      return e % 2 == 0 ? __low2float(pair) : __high2float(pair);
    } else {
      return static_cast<float>(reinterpret_cast<const T*>(raw)[e]);
    }
  }
};

// Loads a lane's elements from lines that lie `stride` apart, of which the first `inside` exist.
template <typename Elements, typename T>
__device__ __forceinline__ void load_lines(Elements (&lines)[Elements::kLines], const T* own,
                                           int64_t stride, int inside, int count) {
  // This keeps the compiler from computing every address and predicate before the loop around it,
  // for which there are too few registers.
  asm volatile("" : "+l"(own), "+l"(stride), "+r"(inside));
#pragma unroll
  for (int i = 0; i < Elements::kLines; ++i, own += stride)
    lines[i].load(own, i < inside ? count : 0);
}

// Where a lane reads, among the lines that its warp loads with one instruction.
template <bool kVectors>
struct LanePlace {
  int bits;  // See GemvJob::lane_bits.

  __device__ explicit LanePlace(const GemvJob& job) : bits(kVectors ? job.lane_bits : 5) {}

  // The lanes that share a line, and the lines that the warp loads with one instruction.
  __device__ int lanes() const { return 1 << bits; }
  __device__ int lines() const { return 32 >> bits; }
  // This lane's line among those, and its index among the lanes of that line.
  __device__ int line() const { return static_cast<int>(threadIdx.x % 32) >> bits; }
  __device__ int lane() const { return static_cast<int>(threadIdx.x) & (lanes() - 1); }
  // Returns how many of the lane's lines lie among the warp's next `count`.
  __device__ int lines_among(int count) const {
    return (count - line() + lines() - 1) >> (5 - bits);
  }
  __device__ int first_element() const { return lane() * (kVectors ? 8 : 1); }
};

// One block's part of a job. Indices count from the start of its member's range.
struct GemvPart {
  const GemvJob& job;
  uint32_t seed;
  int line_block;      // The block's index, below job.blocks_over_lines.
  int position_block;  // The block's index, below job.blocks_over_length.
  const void* data;
  int length;
  int lines;
  int64_t first_weight;
  int64_t first_sum;

  __device__ __forceinline__ GemvPart(const GemvJob& job, uint32_t seed, uint32_t block)
      : job(job), seed(seed), length(job.length), lines(job.lines) {
    position_block = static_cast<int>(block % job.blocks_over_length);
    block /= job.blocks_over_length;
    const int batch = job.batches > 1 ? static_cast<int>(block / job.blocks_over_lines) : 0;
    line_block = static_cast<int>(block - batch * job.blocks_over_lines);
    first_weight = batch * job.weights.batch_stride;
    first_sum = batch * job.out.batch_stride;
    int64_t offset = batch * job.batch_stride;
    if (job.group_ends != nullptr) {
      const bool cuts_lines = job.groups_terms == job.along;
      const Range range = group_range(job.group_ends, batch, cuts_lines ? length : lines);
      length = cuts_lines ? range.size() : length;
      lines = cuts_lines ? lines : range.size();
      offset += range.begin * (cuts_lines ? 1 : job.line_stride);
      first_weight += job.groups_terms ? range.begin : 0;
      first_sum += job.groups_terms ? 0 : range.begin;
    }
    data = static_cast<const char*>(job.indirect ? static_cast<const void* const*>(job.data)[batch]
                                                 : job.data) +
           offset * job.element_bytes;
  }

  template <typename T>
  __device__ const T* line(int index) const {
    return static_cast<const T*>(data) + index * job.line_stride;
  }

  // Returns a line's weights for the sum and for the sum of squares. The magnitude of x is near 1,
  // so 1 is close enough for its square.
  __device__ __forceinline__ float2 weights(int line, bool inside) const {
    if (job.weights.weighted == nullptr) {
      const float scale = job.line_scales != nullptr && inside ? job.line_scales[line] : 1;
      return {weight_of(seed, line) * scale, scale * scale};
    }
    const Sums at = job.weights.from(0, first_weight + line);
    return inside ? float2{__ldca(at.weighted), __ldca(at.squares)} : float2{};
  }

  // Returns the block scale of the 8 adjacent elements that start at `position` in a line.
  template <bool kScaled>
  __device__ __forceinline__ float scale(int line, int position) const {
    if constexpr (kScaled)
      return line < lines && position < length ? job.scales.at(line, position) : 0;
    return 1;
  }

  // fmaxf ignores a NaN, so a NaN is detected from a sum instead. That works only for x, since
  // other weights may hold a NaN themselves.
  __device__ float or_nan(float largest, float sum) const {
    return isnan(sum) && job.weights.weighted == nullptr ? NAN : largest;
  }
};

// The largest magnitude that a thread has read. The loops are close to being bound by their
// instructions, so it takes 16-bit elements two at a time.
template <typename T, bool kVectors>
class Largest {
 public:
  // `scale` is the block scale of these elements.
  __device__ __forceinline__ void add(const LaneElements<T, kVectors>& elements, float scale) {
    if constexpr (kInPairs) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        value_ = __hmax2(value_, __habs2(reinterpret_cast<const Value*>(elements.raw)[i]));
    } else {
#pragma unroll
      for (int e = 0; e < 8; ++e) value_ = fmaxf(value_, fabsf(elements.at(e) * scale));
    }
  }

  __device__ float value() const {
    if constexpr (kInPairs) {
      return fmaxf(__low2float(value_), __high2float(value_));
    } else {
      return value_;
    }
  }

 private:
  static constexpr bool kInPairs = kVectors && sizeof(T) == 2;
  using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
  using Value = std::conditional_t<kInPairs, Pair, float>;

  Value value_{};
};

__device__ __forceinline__ void accumulate(float2& total, float value, float2 weights) {
  total.x = fmaf(value, weights.x, total.x);
  total.y = fmaf(value * value, weights.y, total.y);
}

// For sums that run along the lines. Each warp takes one span of a few lines. Returns the largest
// magnitude that the thread read.
template <typename T, bool kVectors, bool kGivenWeights, bool kScaled = false>
__device__ __forceinline__ float gemv_along(const GemvPart& part) {
  using Elements = LaneElements<T, kVectors>;
  const GemvJob& job = part.job;
  const LanePlace<kVectors> place(job);
  const int warps_line =
      (part.line_block * kGemvWarps + threadIdx.x / 32) * Elements::kLines * place.lines();
  const int first_line = warps_line + place.line();
  const int begin = part.position_block * job.span;
  const int end = begin + min(job.span, part.length - begin);
  if (warps_line >= part.lines || begin >= end) return 0;
  const T* own = part.line<T>(first_line) + begin + place.first_element();
  const int64_t stride = job.line_stride * place.lines();
  float2 totals[Elements::kLines] = {};
  Largest<T, kVectors> largest;
  // A warp has more than one line for each load only if they are short, and then this runs once.
#pragma unroll 1
  for (int at = begin; at < end; at += kGemvWidth, own += kGemvWidth) {
    const int count = end - at - place.first_element();
    Elements lines[Elements::kLines];
    load_lines(lines, own, stride, place.lines_among(part.lines - warps_line), count);
    float2 weights[8];
    if constexpr (kGivenWeights) {
      const Sums given = job.weights.from(0, part.first_weight + at + place.first_element());
      LaneElements<float, kVectors> sums, squares;
      sums.template load<false>(given.weighted, count);
      squares.template load<false>(given.squares, count);
#pragma unroll
      for (int e = 0; e < 8; ++e) weights[e] = {sums.at(e), squares.at(e)};
    } else {
      // These kGemvWidth rows have only 16 random factors, so each lane computes one and shares it.
      const float own_weight =
          random_weight(part.seed, at + threadIdx.x % 16 / 4 * 64 + threadIdx.x % 4 * 2);
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        const uint32_t row = place.first_element() + Elements::kApart * e;
        // A lane's rows have only two different fixed factors.
        weights[e] = {fixed_weight(place.first_element() + Elements::kApart * (e % 2)) *
                          __shfl_sync(kAllLanes, own_weight, row / 64 * 4 + row % 8 / 2),
                      1};
      }
    }
    float scales[Elements::kLines];
#pragma unroll
    for (int i = 0; i < Elements::kLines; ++i)
      scales[i] = part.scale<kScaled>(first_line + i * place.lines(), at + place.first_element());
    __syncwarp();  // Without it, ptxas delays some loads to save registers.
#pragma unroll
    for (int i = 0; i < Elements::kLines; ++i) {
      // The check of a single token is all latency, so it skips the lines that it does not have.
      if (i == 1 && part.lines == 1) break;
      largest.add(lines[i], scales[i]);
#pragma unroll
      for (int e = 0; e < 8; ++e) accumulate(totals[i], lines[i].at(e) * scales[i], weights[e]);
    }
  }
  // Reduces across the lanes of a line. Each exchange halves the number of lines that a lane holds
  // totals for, until it has only one.
#pragma unroll
  for (int bit = 1; bit < 32; bit *= 2) {
    if (bit >= 8 && bit >= place.lanes()) break;
    const bool odd = (threadIdx.x & bit) != 0;
#pragma unroll
    for (int i = 0; i < Elements::kLines; i += 2 * bit) {
      const float2 second = totals[bit < Elements::kLines ? i + bit : i];
      const float2 kept = odd ? second : totals[i];
      const float2 given = odd ? totals[i] : second;
      totals[i] = {kept.x + __shfl_xor_sync(kAllLanes, given.x, bit),
                   kept.y + __shfl_xor_sync(kAllLanes, given.y, bit)};
    }
  }
  const int line = first_line + place.lane() * place.lines();
  if (place.lane() < Elements::kLines && line < part.lines) {
    atomicAdd(job.out.weighted + part.first_sum + line, totals[0].x);
    atomicAdd(job.out.squares + part.first_sum + line, totals[0].y);
  }
  return part.or_nan(largest.value(), totals[0].x);
}

// Adds each thread's 8 totals to those of all other threads that read the same elements of a line,
// and then to `out`, which has room for `count` of them.
template <bool kVectors>
__device__ __forceinline__ void add_across_block(const LanePlace<kVectors>& place,
                                                 float (&totals)[8], float* out, int count,
                                                 float (&shared)[kGemvWarps][kGemvWidth]) {
#pragma unroll 1
  for (int bit = place.lanes(); bit < 32; bit *= 2) {
#pragma unroll
    for (float& total : totals) total += __shfl_xor_sync(kAllLanes, total, bit);
  }
  __syncthreads();
  if (place.line() == 0) {
#pragma unroll
    for (int e = 0; e < 8; ++e)
      shared[threadIdx.x / 32][place.first_element() + (kVectors ? 1 : 32) * e] = totals[e];
  }
  __syncthreads();
  if (static_cast<int>(threadIdx.x) >= count) return;
  float total = 0;
#pragma unroll
  for (const auto& warp : shared) total += warp[threadIdx.x];
  atomicAdd(out + threadIdx.x, total);
}

// For sums that run across the lines. Each warp takes the same elements from one span of lines, and
// the block then adds the totals of its warps. Returns the largest magnitude that the thread read.
template <typename T, bool kVectors, bool kScaled = false>
__device__ __forceinline__ float gemv_across(const GemvPart& part,
                                             float (&shared)[kGemvWarps][kGemvWidth]) {
  using Elements = LaneElements<T, kVectors>;
  const GemvJob& job = part.job;
  const LanePlace<kVectors> place(job);
  const int at = part.position_block * kGemvWidth;
  const int begin = (part.line_block * kGemvWarps + threadIdx.x / 32) * job.span;
  const int end = begin + min(job.span, part.lines - begin);
  if (at >= part.length || part.line_block * kGemvWarps * job.span >= part.lines) return 0;
  const int count = part.length - at - place.first_element();
  const int64_t stride = job.line_stride * place.lines();
  float2 totals[8] = {};
  Largest<T, kVectors> largest;
#pragma unroll 1
  for (int warps_line = begin; warps_line < end; warps_line += Elements::kLines * place.lines()) {
    const int line = warps_line + place.line();
    const T* first = part.line<T>(line) + at + place.first_element();
    Elements lines[Elements::kLines];
    load_lines(lines, first, stride, place.lines_among(end - warps_line), count);
    const int term = warps_line + (threadIdx.x & (Elements::kLines * place.lines() - 1));
    const float2 own_weight = part.weights(term, term < end);
#pragma unroll
    for (int i = 0; i < Elements::kLines; ++i) {
      const int from = i * place.lines() + place.line();
      const float2 weights{__shfl_sync(kAllLanes, own_weight.x, from),
                           __shfl_sync(kAllLanes, own_weight.y, from)};
      const float scale = part.scale<kScaled>(warps_line + from, at + place.first_element());
      largest.add(lines[i], scale);
#pragma unroll
      for (int e = 0; e < 8; ++e) accumulate(totals[e], lines[i].at(e) * scale, weights);
    }
  }
  float sums[8], squares[8];
#pragma unroll
  for (int e = 0; e < 8; ++e) {
    sums[e] = totals[e].x;
    squares[e] = totals[e].y;
  }
  float all = 0;
#pragma unroll
  for (const float sum : sums) all += fabsf(sum);
  const Sums out = job.out.from(0, part.first_sum + at);
  add_across_block(place, sums, out.weighted, part.length - at, shared);
  add_across_block(place, squares, out.squares, part.length - at, shared);
  return part.or_nan(largest.value(), all);
}

// Every thread of the block calls it. Atomics on one address run one after the other, so there is
// only one for the block.
__device__ __forceinline__ void note_largest(uint32_t* to, float largest) {
  __shared__ uint32_t of_warps[kGemvWarps];
  uint32_t bits = warp_max(__float_as_uint(largest) << 1);
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = bits;
  __syncthreads();
  if (threadIdx.x != 0) return;
#pragma unroll
  for (const uint32_t of_warp : of_warps) bits = max(bits, of_warp);
  atomicMax(to, magnitude_bits(__uint_as_float(bits >> 1)));
}

// Every thread of the block calls it. Two calls must have a __syncthreads() between them.
__device__ __forceinline__ void checksum_gemv(const GemvPart& part) {
  static_assert(kGemvThreads == kGemvWidth);
  __shared__ __align__(16) float shared[kGemvWarps][kGemvWidth];
  const GemvJob& job = part.job;
  const auto run = [&]<typename T>(T) {
    if constexpr (sizeof(T) == 1) {
      if (job.scales.data != nullptr)
        return job.along ? gemv_along<T, true, true, true>(part)
                         : gemv_across<T, true, true>(part, shared);
    }
    if (job.along && job.weights.weighted != nullptr)
      return job.vectorized ? gemv_along<T, true, true>(part) : gemv_along<T, false, true>(part);
    if (job.along)
      return job.vectorized ? gemv_along<T, true, false>(part) : gemv_along<T, false, false>(part);
    return job.vectorized ? gemv_across<T, true>(part, shared)
                          : gemv_across<T, false>(part, shared);
  };
  float largest = 0;
  if (job.type == Type::bf16) {
    largest = run(__nv_bfloat16{});
  } else if (job.type == Type::f16) {
    largest = run(__half{});
  } else if (job.type == Type::e4m3) {
    largest = run(__nv_fp8_e4m3{});
  } else if (job.type == Type::e5m2) {
    largest = run(__nv_fp8_e5m2{});
  } else {
    largest = run(float{});
  }
  if (job.largest != nullptr) note_largest(job.largest, largest);
}

}  // namespace tg
