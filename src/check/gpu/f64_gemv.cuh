// The fast matrix-vector products of the f64 checksums, for a whole matrix whose lines are aligned
// to 8 bytes. A warp does one item of a job, and adds its sums to the job's output with atomics.
#pragma once

#include "check/gpu/block_task_queue.cuh"
#include "core/exact.cuh"

namespace tg {

// The matrix is stored as `lines` lines of `length` adjacent elements.
struct F64GemvJob {
  const void* data;
  const F64Sum* weights;  // If it is null, only the squares are summed.
  F64Sum* out;
  int64_t line_stride, batch_stride;  // Both count bytes.
  Number factor;
  int length, lines;
  int lane_bits;  // The logarithm of the number of lanes that share a line.
  int span;       // The number of terms in an item.
  uint32_t items_over_length, items_over_lines, items;
  Type type;
  bool along;  // Whether the sums run along the lines, or across them.
  bool indirect, conjugate;
  bool skips_nan_weights;

  // A lane loads 8 bytes at a time, or one element if that is larger.
  TG_HOST_DEVICE static constexpr int elements_in_load(int size) { return size < 8 ? 8 / size : 1; }
  TG_HOST_DEVICE static constexpr int loads_at_once(bool complex) { return complex ? 4 : 8; }

  // Divides the job into about `wanted` items.
  __device__ void divide(uint32_t batches, uint32_t wanted) {
    const int in_load = elements_in_load(size_of(type));
    lane_bits = 5;
    while (lane_bits > 3 && length <= in_load << (lane_bits - 1)) --lane_bits;
    const int width = in_load << lane_bits;
    const int height = loads_at_once(is_complex(type)) << (5 - lane_bits);
    const uint32_t over_sums = along ? ceil_div(lines, height) : ceil_div(length, width);
    const uint32_t loads = along ? ceil_div(length, width) : ceil_div(lines, height);
    const uint32_t loads_in_span =
        ceil_div(loads, clamped(wanted / over_sums / batches, 1U, loads));
    span = loads_in_span * (along ? width : height);
    items_over_lines = along ? over_sums : ceil_div(loads, loads_in_span);
    items_over_length = along ? ceil_div(loads, loads_in_span) : over_sums;
    items = items_over_lines * items_over_length * batches;
  }
};

// T is the type of an element, or of its parts if kComplex is set.
template <typename T, bool kComplex, bool kAlong>
class F64GemvItem {
 public:
  __device__ __forceinline__ F64GemvItem(const F64GemvJob& job, uint32_t item) : job_(job) {
    const int lane = threadIdx.x % 32;
    const int over_length = item % job.items_over_length;
    const int over_lines = item / job.items_over_length % job.items_over_lines;
    batch_ = item / job.items_over_length / job.items_over_lines;
    position_ = over_length * (kAlong ? job.span : kElements << job.lane_bits) +
                (lane & (lanes() - 1)) * kElements;
    line_ = over_lines * (kAlong ? kLoads * lines_in_load() : job.span) + (lane >> job.lane_bits);
  }

  // Returns the largest magnitude_bits() that the thread read.
  __device__ __forceinline__ uint32_t run() {
    const int terms = kAlong ? job_.length : job_.lines;
    const int first_term = kAlong ? position_ : line_;
    const int count = min(terms - first_term, job_.span);
    const int step = kAlong ? kElements << job_.lane_bits : kLoads * lines_in_load();
    const int64_t stride = job_.line_stride * lines_in_load();
    const char* own =
        static_cast<const char*>(job_.indirect ? static_cast<const void* const*>(job_.data)[batch_]
                                               : job_.data) +
        batch_ * job_.batch_stride + line_ * job_.line_stride +
        int64_t{position_} * (sizeof(Load) / kElements);
    const F64Sum* const weights = job_.weights + int64_t{batch_} * terms + first_term;
#pragma unroll 1
    for (int term = 0; term < (kAlong || position_ < job_.length ? count : 0); term += step) {
      const int lines = kAlong ? job_.lines - line_ : count - term;
      Load loads[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i)
        loads[i] = load(own + i * stride, i * lines_in_load() < lines);
      own += kAlong ? sizeof(Load) << job_.lane_bits : kLoads * stride;
#pragma unroll
      for (int t = 0; t < (kAlong ? kElements : kLoads); ++t) {
        const int own_term = term + (kAlong ? t : t * lines_in_load());
        const F64Sum weight = job_.weights != nullptr && own_term < count
                                  ? load_weight(weights + own_term)
                                  : F64Sum{0, 0, 1};
        const bool skips = job_.skips_nan_weights && isnan(weight.re);
#pragma unroll
        for (int s = 0; s < kSums; ++s)
          add(totals_[s], loads[kAlong ? s : t], kAlong ? t : s, weight, skips);
      }
    }
    store();
    return largest_;
  }

 private:
  static constexpr int kParts = kComplex ? 2 : 1;
  static constexpr int kElements = F64GemvJob::elements_in_load(kParts * sizeof(T));
  static constexpr int kLoads = F64GemvJob::loads_at_once(kComplex);
  static constexpr int kSums = kAlong ? kLoads : kElements;

  struct Load {
    uint2 words[kParts * sizeof(T) == 16 ? 2 : 1];
  };

  __device__ int lanes() const { return 1 << job_.lane_bits; }
  __device__ int lines_in_load() const { return 32 >> job_.lane_bits; }

  __device__ __forceinline__ static Load load(const char* from, bool inside) {
    Load loaded{};
#pragma unroll
    for (uint32_t i = 0; i < sizeof(Load) / sizeof(uint2); ++i) {
      if (inside) loaded.words[i] = __ldca(reinterpret_cast<const uint2*>(from) + i);
    }
    return loaded;
  }

  __device__ __forceinline__ static F64Sum load_weight(const F64Sum* from) {
    return {__ldca(&from->re), kComplex ? __ldca(&from->im) : 0, __ldca(&from->squares)};
  }

  __device__ __forceinline__ static double part_of(const Load& loaded, int index) {
    const T part = reinterpret_cast<const T*>(&loaded)[index];
    if constexpr (sizeof(T) == 2) {
      return static_cast<float>(part);
    } else {
      return static_cast<double>(part);
    }
  }

  __device__ __forceinline__ void add(F64Sum& total, const Load& loaded, int element,
                                      const F64Sum& weight, bool skips) {
    const double re = part_of(loaded, kParts * element);
    largest_ = max(largest_, magnitude_bits(re));
    if constexpr (kComplex) {
      const double stored_im = part_of(loaded, 2 * element + 1);
      const double im = job_.conjugate ? -stored_im : stored_im;
      largest_ = max(largest_, magnitude_bits(im));
      if (skips) return;
      total.re += re * weight.re - im * weight.im;
      total.im += re * weight.im + im * weight.re;
      total.squares += (re * re + im * im) * weight.squares;
    } else if (!skips) {
      total.re += re * weight.re;
      total.squares += re * re * weight.squares;
    }
  }

  // Adds up the lanes that hold parts of the same sums. Afterwards each lane has all of its sums,
  // and stores one of them.
  __device__ __forceinline__ void store() {
    const int lane = threadIdx.x % 32;
#pragma unroll 1
    for (int bit = kAlong ? 1 : lanes(); bit < (kAlong ? lanes() : 32); bit *= 2) {
#pragma unroll
      for (F64Sum& total : totals_) {
        total.re += __shfl_xor_sync(kWholeWarp, total.re, bit);
        if (kComplex) total.im += __shfl_xor_sync(kWholeWarp, total.im, bit);
        total.squares += __shfl_xor_sync(kWholeWarp, total.squares, bit);
      }
    }
    const int sums = kAlong ? job_.lines : job_.length;
    const double size = job_.factor.size();
#pragma unroll
    for (int s = 0; s < kSums; ++s) {
      const int index = kAlong ? line_ + s * lines_in_load() : position_ + s;
      if ((kAlong ? (lane & (lanes() - 1)) != s : lane >= lanes()) || index >= sums) continue;
      const Number sum = Number{totals_[s].re, totals_[s].im} * job_.factor;
      F64Sum& out = job_.out[int64_t{batch_} * sums + index];
      atomicAdd(&out.re, sum.re);
      if (kComplex) atomicAdd(&out.im, sum.im);
      atomicAdd(&out.squares, totals_[s].squares * size * size);
    }
  }

  const F64GemvJob& job_;
  int batch_;
  int position_;  // The lane's first element in a line.
  int line_;      // The lane's first line.
  F64Sum totals_[kSums] = {};
  uint32_t largest_ = 0;
};

// A whole warp calls it, to do its share of the items. Returns the largest magnitude_bits() that
// the thread read.
template <typename T, bool kComplex, bool kAlong>
__device__ __noinline__ uint32_t f64_gemv_items(const F64GemvJob& job, Share share) {
  uint32_t largest = 0;
#pragma unroll 1
  for (auto item = static_cast<uint32_t>(share.first); item < job.items; item += share.stride)
    largest = max(largest, F64GemvItem<T, kComplex, kAlong>(job, item).run());
  return largest;
}

// Returns whether f64_gemv() has code for this type.
__device__ inline bool has_f64_gemv(Type type) { return !is_fp8(type); }

__device__ inline uint32_t f64_gemv(const F64GemvJob& job, const Share& share) {
  const auto run = [&]<typename T, bool kComplex = false>() {
    return job.along ? f64_gemv_items<T, kComplex, true>(job, share)
                     : f64_gemv_items<T, kComplex, false>(job, share);
  };
  switch (job.type) {
    case Type::f64:
      return run.template operator()<double>();
    case Type::f32:
      return run.template operator()<float>();
    case Type::bf16:
      return run.template operator()<__nv_bfloat16>();
    case Type::f16:
      return run.template operator()<__half>();
    case Type::c128:
      return run.template operator()<double, true>();
    case Type::c64:
      return run.template operator()<float, true>();
    case Type::i32:
      return run.template operator()<int32_t>();
    default:
      return run.template operator()<int8_t>();
  }
}

}  // namespace tg
