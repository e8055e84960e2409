// What turns a sum into an element of D: scales, alpha, beta C, the bias and the activation.
#pragma once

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

__device__ inline float widen(Type type, uint32_t bits) {
  if (type == Type::f16) return __half2float(__ushort_as_half(bits));
  return __uint_as_float(type == Type::bf16 ? bits << 16 : bits);
}

// A thread's part of 64 columns, on their way out, in the order of the accumulators. The epilogue
// works on such copies: ptxas keeps the accumulators as one block, and changing them in place would
// need a second set.
struct Chunk {
  int first_column;
  float values[32];

  // Replaces each value with change(value, half, column), less the thread's own 2 (lane % 4).
  template <typename Change>
  __device__ __forceinline__ void map(Change change) {
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      values[i] = change(values[i], i / 2 % 2, first_column + i / 4 * 8 + i % 2);
    }
  }
};

// A bias or a scale that varies along the inner side. The warp loads it once, coalesced, and lanes
// later fetch their columns by shuffle. Columns past the edge repeat the last one.
template <int kInner>
class ColumnVector {
 public:
  __device__ __forceinline__ void load(const Operand& operand, const void* data,
                                       const Assignment& work) {
    const auto load_all = [&](const auto* first) {
      first += work.batch * operand.batch_stride;
#pragma unroll
      for (int i = 0; i < kInner / 32; ++i) {
        const int column = work.inner.begin + 32 * i + threadIdx.x % 32;
        bits_[i] = load_early(first + min(column, work.inner.end - 1));
      }
    };
    operand.type == Type::f32 ? load_all(static_cast<const uint32_t*>(data))
                              : load_all(static_cast<const uint16_t*>(data));
  }

  // Replaces each value with combine(value, half, its element of the vector).
  template <typename Combine>
  __device__ __forceinline__ void apply(Type type, Chunk& chunk, Combine combine) const {
    const float held[2] = {widen(type, bits_[chunk.first_column / 32]),
                           widen(type, bits_[chunk.first_column / 32 + 1])};
    float mine[16];
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      mine[i] = __shfl_sync(0xffffffff, held[i / 8], i % 8 / 2 * 8 + i % 2 + own_column());
    }
    chunk.map([&](float value, int half, int column) {
      return combine(value, half, mine[column % 64 / 8 * 2 + column % 2]);
    });
  }

 private:
  uint32_t bits_[kInner / 32] = {};
};

// For one warp's rows of one tile. `Bits` is as wide as an element of C.
template <int kInner, typename Bits>
class Formula {
 public:
  // `bias` has been loaded if it varies by column.
  __device__ __forceinline__ Formula(const Gemm& gemm, const Assignment& work,
                                     const ColumnVector<kInner>& bias)
      : problem_(gemm.problem), operands_(gemm.operands), work_(work), bias_(bias) {
    const auto& [p, operands] = gemm;
    const auto f32_at = [](const void* data, int64_t index) {
      return static_cast<const float*>(data)[index];
    };
    if (p.scale_a.row_stride != 0) scale_.load(p.scale_a, operands.scale_a, work);
    alpha_ = value_of<float>(operands.alpha, Type::f32);
    beta_ = value_of<float>(operands.beta, Type::f32);
    const bool one_scale_a = p.scale_a.present() && p.scale_a.row_stride == 0;
    const float scale_a = one_scale_a ? f32_at(operands.scale_a, 0) : 1;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int outer = min(work.outer.begin + own_row(half), work.outer.end - 1);
      const float scale_b =
          p.scale_b.present() ? f32_at(operands.scale_b, outer * p.scale_b.col_stride) : 1;
      factors_[half] = alpha_ * scale_a * scale_b;
      row_bias_[half] = 0;
      if (p.bias.col_stride == 0) continue;
      const int64_t index = p.bias.index(work.batch, 0, outer);
      row_bias_[half] =
          p.bias.type == Type::f32
              ? f32_at(operands.bias, index)
              : widen(p.bias.type, static_cast<const uint16_t*>(operands.bias)[index]);
    }
    if (beta_ != 0) prefetch_c();
  }

  __device__ __forceinline__ void apply(Chunk& chunk) const {
    // With alpha 0 nothing in A or B may show, not even a NaN.
    const auto scaled = [&](float x, int half, float addend) {
      return alpha_ != 0 ? fmaf(x, factors_[half], addend) : addend;
    };
    if (problem_.scale_a.row_stride != 0) {
      scale_.apply(Type::f32, chunk, [&](float x, int half, float scale) {
        return scaled(x * scale, half, row_bias_[half]);
      });
      if (problem_.bias.row_stride != 0) {
        bias_.apply(problem_.bias.type, chunk, [](float x, int, float bias) { return x + bias; });
      }
    } else if (problem_.bias.row_stride != 0) {
      bias_.apply(problem_.bias.type, chunk, scaled);
    } else {
      chunk.map([&](float x, int half, int) { return scaled(x, half, row_bias_[half]); });
    }
    if (beta_ != 0) add_c(chunk);
    if (problem_.activation == Activation::relu) {
      chunk.map([](float x, int, int) { return relu(x); });
    } else if (problem_.activation == Activation::gelu) {
      chunk.map([](float x, int, int) { return gelu(x); });
    }
  }

 private:
  __device__ const Bits* c_row(int row) const {
    return row_in<const Bits>(problem_.c, operands_.c, work_, row);
  }

  // So that only the first chunk waits for memory.
  __device__ void prefetch_c() const {
    constexpr int kLine = 128 / sizeof(Bits);
    const int row = threadIdx.x % 16;
#pragma unroll 1
    for (int column = threadIdx.x % 32 / 16 * kLine; column < work_.inner.size();
         column += 2 * kLine) {
      if (row < work_.outer.size()) prefetch(c_row(row) + column);
    }
  }

  __device__ __forceinline__ void add_c(Chunk& chunk) const {
    const Bits* from[2];
    int length[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      from[half] = c_row(own_row(half)) + own_column();
      length[half] = own_row(half) < work_.outer.size() ? work_.inner.size() - own_column() : 0;
    }
    chunk.map([&](float value, int half, int column) {
      const uint32_t bits = column < length[half] ? from[half][column] : 0;
      return fmaf(beta_, sizeof(Bits) == 4 ? __uint_as_float(bits) : widen(problem_.c.type, bits),
                  value);
    });
  }

  const Problem& problem_;
  const Operands& operands_;
  const Assignment& work_;
  const ColumnVector<kInner>& bias_;
  ColumnVector<kInner> scale_;
  float alpha_;
  float beta_;
  float factors_[2];
  float row_bias_[2];
};

}  // namespace tg::hopper
