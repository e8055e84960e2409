// From a warp's accumulators to its 16 rows of D.
#pragma once

#include "backends/hopper/params.h"
#include "backends/hopper/store.cuh"
#include "core/activation.h"
#include "core/element.cuh"

namespace tg::hopper {

// Both keep a NaN.
__device__ inline float relu(float x) { return x < 0 ? 0 : x; }

__device__ inline float gelu(float x) {
  const float inside =
      x * fmaf(x * x, static_cast<float>(kGeluCubic), static_cast<float>(kGeluLinear));
  return fmaf(0.5F * x, fast_tanh(inside), 0.5F * x);
}

// The values of a bias or a scale are 2 or 4 bytes; a branch-free load keeps many in flight.
__device__ inline float load_factor(Type type, const void* data, int64_t index) {
  if (type == Type::f32) return __ldg(static_cast<const float*>(data) + index);
  const uint16_t bits = __ldg(static_cast<const uint16_t*>(data) + index);
  return type == Type::bf16 ? __uint_as_float(uint32_t{bits} << 16)
                            : __half2float(__ushort_as_half(bits));
}

// A bias or a scale, as one warp needs it. Rows and columns past the edge repeat the last one.
template <int kInner>
class Broadcast {
 public:
  __device__ Broadcast(const Problem& problem, const Operand& operand, const void* data,
                       const Corner& corner, float if_absent)
      : by_column_(operand.row_stride != 0) {
    const int lane = threadIdx.x % 32;
    const int64_t base = corner.batch * operand.batch_stride;
    // The warp loads a vector once, coalesced, and lanes later fetch their columns by shuffle.
#pragma unroll
    for (int i = 0; i < kInner / 32; ++i) {
      const int inner = min(corner.inner + 32 * i + lane, static_cast<int>(problem.m) - 1);
      columns_[i] = by_column_ ? load_factor(operand.type, data, base + inner) : 0;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int outer = min(corner.outer + lane / 4 + 8 * half, static_cast<int>(problem.n) - 1);
      rows_[half] = operand.present() && !by_column_
                        ? load_factor(operand.type, data, base + outer * operand.col_stride)
                        : if_absent;
    }
  }

  // `if_absent` where the operand varies by column.
  __device__ float row(int half) const { return rows_[half]; }

  // Does nothing unless the operand varies by column.
  template <int kColumns, typename Combine>
  __device__ __forceinline__ void apply_columns(Chunk<kColumns>& chunk, Combine combine) const {
    if (!by_column_) return;
    chunk.map([&](float value, int column) {
      return combine(
          value, __shfl_sync(0xffffffff, columns_[column / 32], column % 32 + threadIdx.x % 4 * 2));
    });
  }

 private:
  bool by_column_;
  float columns_[kInner / 32];
  float rows_[2];
};

template <Tile kTile>
class Epilogue {
 public:
  using Acc = Accumulators<kTile.inner>;

  // `corner` is that of this warp's rows.
  __device__ Epilogue(const Job& job, const Corner& corner)
      : problem_(job.gemm.problem), operands_(job.gemm.operands), job_(job), corner_(corner) {}

  // Call before the main loop, which then hides the latency.
  __device__ void prefetch_bias() const {
    const int column = corner_.inner + threadIdx.x % 32 * 16;
    if (problem_.bias.row_stride == 0 || column >= min(corner_.inner + kTile.inner, m())) return;
    prefetch(static_cast<const char*>(operands_.bias) +
             (corner_.batch * problem_.bias.batch_stride + column) * size_of(problem_.bias.type));
  }

  // `partial` is where this warp's rows start in a Stream-K slot, or null for D.
  __device__ __forceinline__ void finish(Acc& acc, const Storer<kTile>& storer,
                                         float* partial) const {
    if (partial != nullptr || problem_.d.type == Type::f32) {
      // The fix-up reads a slot four elements at a time.
      const Rows<float> slot{partial, kTile.inner, n() - corner_.outer,
                             round_up(m() - corner_.inner, 4)};
      finish_into(acc, storer,
                  partial != nullptr ? slot : rows_of(static_cast<float*>(operands_.d), problem_.d),
                  partial != nullptr);
    } else if (problem_.d.type == Type::bf16) {
      finish_into(acc, storer, rows_of(static_cast<__nv_bfloat16*>(operands_.d), problem_.d),
                  false);
    } else {
      finish_into(acc, storer, rows_of(static_cast<__half*>(operands_.d), problem_.d), false);
    }
  }

 private:
  __device__ int m() const { return static_cast<int>(problem_.m); }
  __device__ int n() const { return static_cast<int>(problem_.n); }

  template <typename T>
  __device__ Rows<T> rows_of(T* data, const Operand& operand) const {
    return {data + corner_.batch * operand.batch_stride + corner_.outer * operand.col_stride +
                corner_.inner,
            operand.col_stride, n() - corner_.outer, m() - corner_.inner};
  }

  template <typename T>
  __device__ __forceinline__ void finish_into(Acc& acc, const Storer<kTile>& storer,
                                              const Rows<T>& to, bool partial) const {
    if (partial || job_.plain) {
      return storer.store(acc, to, partial ? nullptr : job_.suspect, [](auto&) {});
    }
    const float alpha = value_of<float>(operands_.alpha, Type::f32);
    const float beta = value_of<float>(operands_.beta, Type::f32);
    const Broadcast<kTile.inner> bias(problem_, problem_.bias, operands_.bias, corner_, 0);
    const Broadcast<kTile.inner> scale_a(problem_, problem_.scale_a, operands_.scale_a, corner_, 1);
    const Broadcast<kTile.inner> scale_b(problem_, problem_.scale_b, operands_.scale_b, corner_, 1);
    const float factors[2] = {alpha * scale_a.row(0) * scale_b.row(0),
                              alpha * scale_a.row(1) * scale_b.row(1)};
    const Rows<const T> c = rows_of(static_cast<const T*>(operands_.c), problem_.c);
    if (beta != 0) prefetch_rows(c);

    storer.store(acc, to, job_.suspect, [&](auto& chunk) {
      scale_a.apply_columns(chunk, [](float x, float y) { return x * y; });
      // With alpha 0 nothing in A or B may show, not even a NaN.
      if (alpha == 0) chunk.map([](float, int) { return 0.0F; });
      chunk.map([&](float x, int) { return fmaf(x, factors[chunk.half], bias.row(chunk.half)); });
      if (beta != 0) add_c(chunk, c, beta);
      bias.apply_columns(chunk, [](float x, float y) { return x + y; });
      if (problem_.activation == Activation::relu) {
        chunk.map([](float x, int) { return relu(x); });
      } else if (problem_.activation == Activation::gelu) {
        chunk.map([](float x, int) { return gelu(x); });
      }
    });
  }

  // So that only the first chunk waits for memory.
  template <typename T>
  __device__ static void prefetch_rows(const Rows<const T>& rows) {
    constexpr int kLine = 128 / sizeof(T);
    const int row = threadIdx.x % 16;
#pragma unroll 1
    for (int column = threadIdx.x % 32 / 16 * kLine; column < min(rows.length, kTile.inner);
         column += 2 * kLine) {
      if (row < rows.count) prefetch(rows.first + row * rows.stride + column);
    }
  }

  template <int kColumns, typename T>
  __device__ __forceinline__ static void add_c(Chunk<kColumns>& chunk, const Rows<const T>& c,
                                               float beta) {
    const int row = threadIdx.x % 32 / 4 + 8 * chunk.half;
    const int own_column = 2 * (threadIdx.x % 4);
    const T* from = c.first + row * c.stride + own_column;
    const int length = row < c.count ? c.length - own_column : 0;
    chunk.map([&](float value, int column) {
      return value + beta * (column < length ? static_cast<float>(from[column]) : 0);
    });
  }

  const Problem& problem_;
  const Operands& operands_;
  const Job& job_;
  Corner corner_;
};

}  // namespace tg::hopper
