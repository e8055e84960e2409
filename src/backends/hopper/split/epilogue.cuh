// Turns a warp's sums into its part of D, which is 128 rows of 16 columns. All tiers share it.
#pragma once

#include "backends/hopper/largest.cuh"
#include "backends/hopper/split/params.h"
#include "backends/hopper/wgmma.cuh"
#include "core/activation.h"

namespace tg::hopper::split {

// A thread holds 16 *quads* of 4 consecutive rows of D, 8 in each of two columns.
using WarpSums = Accumulators<kSide>;
inline constexpr int kQuads = 16;

// These two count from the warp's first row and column.
__device__ inline int row_of_quad(int quad) { return quad / 2 * 16 + threadIdx.x % 4 * 4; }
__device__ inline int column_of_quad(int quad) { return threadIdx.x % 32 / 4 + quad % 2 * 8; }

// Returns the place of element `e` of a quad in WarpSums::values.
__device__ constexpr int index_in(int quad, int e) {
  return quad / 2 * 8 + e / 2 * 4 + quad % 2 * 2 + e % 2;
}

struct alignas(16) Quad {
  float at[4];
};

__device__ inline Quad quad_of(const WarpSums& sums, int quad) {
  const float* v = sums.values;
  return {{v[index_in(quad, 0)], v[index_in(quad, 1)], v[index_in(quad, 2)], v[index_in(quad, 3)]}};
}

__device__ inline Quad quad_at(const float* aligned) {
  const float4 v = *reinterpret_cast<const float4*>(aligned);
  return {{v.x, v.y, v.z, v.w}};
}

class Epilogue {
 public:
  __device__ Epilogue(const ProductParams& params, const TileIndex& tile, int warp)
      : output_(params.output),
        batch_(tile.batch),
        first_row_(tile.inner * kSide),
        first_column_(tile.outer * kSide + 16 * warp),
        rows_(params.panel.sources[0].lines - first_row_),
        columns_(params.panel.sources[1].lines - first_column_) {}

  __device__ bool is_empty() const { return columns_ <= 0; }

  // Fetches the warp's part of the bias into L1, and that of C into L2.
  __device__ void prefetch_addends() const {
    const int column = threadIdx.x % 16;
    if (output_.bias.origin.data != nullptr && output_.bias.stride == 0 &&
        !output_.bias.constant_columns && 32 * column < min(rows_, kSide))
      prefetch(start_of(output_.bias) + 32 * column);
    if (!reads_c() || column >= columns_) return;
    const float* const first = start_of(output_.c) + column * output_.c.stride;
    for (int row = threadIdx.x % 32 / 16 * 32; row < min(rows_, kSide); row += 64)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(first + row));
  }

  __device__ __forceinline__ void finish(WarpSums& sums) const {
    if (output_.checksum.columns.weighted != nullptr) add_checksums(sums);
    const float2 alpha = value_of(output_.alpha);
    if (alpha.x == 0 && alpha.y == 0) {
      sums.clear();
    } else if (alpha.x != 1 || alpha.y != 0) {
#pragma unroll
      for (int i = 0; i < kSide / 2; i += 2) {
        const float2 pair = times(alpha, sums.values[i], sums.values[i + 1]);
        sums.values[i] = pair.x;
        sums.values[i + 1] = pair.y;
      }
    }
#pragma unroll 1
    for (int addend = 0; addend < 2; ++addend) {
      if (addend == 0 ? !reads_c() : output_.bias.origin.data == nullptr) continue;
      add(sums, addend == 0 ? output_.c : output_.bias,
          addend == 0 ? value_of(output_.beta) : float2{1, 0});
    }
    if (output_.activation == Activation::relu)
      sums.each([](float& x, int, int, int) { x = x < 0 ? 0 : x; });
    if (output_.activation == Activation::gelu)
      sums.each([](float& x, int, int, int) { x = gelu(x); });
    store(sums);
  }

 private:
  __device__ float2 value_of(const Factor& factor) const {
    if (factor.device == nullptr) return {factor.re, factor.im};
    return {factor.device[0], output_.complex_factors ? factor.device[1] : 0};
  }

  __device__ bool reads_c() const {
    const float2 beta = value_of(output_.beta);
    return beta.x != 0 || beta.y != 0;
  }

  // Multiplies two real elements, or the parts of a complex one. A real factor must not carry a NaN
  // from one to the other.
  __device__ static float2 times(float2 factor, float x, float y) {
    if (factor.y == 0) return {factor.x * x, factor.x * y};
    return {fmaf(factor.x, x, -factor.y * y), fmaf(factor.x, y, factor.y * x)};
  }

  // x (1 + tanh z) / 2 equals x / (1 + exp(-2 z)), which is far more exact than the tanh
  // instruction.
  __device__ static float gelu(float x) {
    constexpr auto kLinear = static_cast<float>(-2 * kGeluLinear);
    constexpr auto kCubic = static_cast<float>(-2 * kGeluCubic);
    return __fdividef(x, 1 + __expf(x * fmaf(kCubic * x, x, kLinear)));
  }

  __device__ const float* start_of(const Columns& matrix) const {
    return matrix.origin.of(batch_) + first_column_ * matrix.stride +
           (matrix.constant_columns ? 0 : first_row_);
  }

  __device__ bool has_whole_quads(const Columns& matrix, const float* start) const {
    return rows_ >= kSide && columns_ >= 16 && !matrix.constant_columns && matrix.stride % 4 == 0 &&
           reinterpret_cast<uintptr_t>(start) % sizeof(Quad) == 0;
  }

  // Returns a test of whether element `e` of a quad lies inside D. The empty asm keeps the compiler
  // from evaluating all 64 tests ahead of the branch that needs them, which cost 7% at k = 768.
  __device__ auto inside_test() const {
    int rows = rows_;
    int columns = columns_;
    asm volatile("" : "+r"(rows), "+r"(columns));
    return [=](int quad, int e) {
      return column_of_quad(quad) < columns && row_of_quad(quad) + e < rows;
    };
  }

  __device__ __forceinline__ void add(WarpSums& sums, const Columns& matrix, float2 factor) const {
    const float* const start = start_of(matrix);
    const float* const columns[2] = {start + column_of_quad(0) * matrix.stride,
                                     start + column_of_quad(1) * matrix.stride};
    Quad given[kQuads];
    if (has_whole_quads(matrix, start)) {
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad)
        given[quad] = quad_at(columns[quad % 2] + row_of_quad(quad));
    } else {
      const auto is_inside = inside_test();
      int mask = !matrix.constant_columns ? kSide - 1 : (output_.complex ? 1 : 0);
      asm volatile("" : "+r"(mask));
#pragma unroll
      for (int i = 0; i < 4 * kQuads; ++i) {
        const int row = (row_of_quad(i / 4) + i % 4) & mask;
        given[i / 4].at[i % 4] = is_inside(i / 4, i % 4) ? columns[i / 4 % 2][row] : 0;
      }
    }
#pragma unroll
    for (int i = 0; i < 4 * kQuads; i += 2) {
      const float2 pair = times(factor, given[i / 4].at[i % 4], given[i / 4].at[i % 4 + 1]);
      sums.values[index_in(i / 4, i % 4)] += pair.x;
      sums.values[index_in(i / 4, i % 4 + 1)] += pair.y;
    }
  }

  __device__ __forceinline__ void store(const WarpSums& sums) const {
    auto* const start = const_cast<float*>(start_of(output_.d));
    float* const columns[2] = {start + column_of_quad(0) * output_.d.stride,
                               start + column_of_quad(1) * output_.d.stride};
    float largest = 0;
    if (has_whole_quads(output_.d, start)) {
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) {
        const auto [v] = quad_of(sums, quad);
        *reinterpret_cast<float4*>(columns[quad % 2] + row_of_quad(quad)) = {v[0], v[1], v[2],
                                                                             v[3]};
      }
      if (output_.largest == nullptr) return;
#pragma unroll
      for (const float value : sums.values) largest = larger(largest, value);
    } else {
      const auto is_inside = inside_test();
#pragma unroll
      for (int i = 0; i < 4 * kQuads; ++i) {
        if (!is_inside(i / 4, i % 4)) continue;
        const float value = sums.values[index_in(i / 4, i % 4)];
        columns[i / 4 % 2][row_of_quad(i / 4) + i % 4] = value;
        largest = larger(largest, value);
      }
    }
    __syncwarp();
    if (output_.largest != nullptr) update_largest(output_.largest, largest, 0xffffffff);
  }

  // Adds to x (A B). Sums beyond the last row are zeros, unless their column is not finite anyway.
  __device__ __forceinline__ void add_checksums(const WarpSums& sums) const {
    const FusedChecksum& checksum = output_.checksum;
    const uint32_t seed = checksum.seed.now();
    float weighted[2] = {};
    float squares[2] = {};
#pragma unroll
    for (int first = 0; first < kSide; first += 64) {
#pragma unroll
      for (int pair = 0; pair < 4; pair += 2) {
        const float random =
            random_weight(seed, checksum.first_row + first_row_ + first + row_of_quad(0) + pair);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          // The fixed factor depends on the lane only through this choice between two constants.
          const int row = i / 2 * 16 + i % 2;
          const float weight =
              random * (threadIdx.x % 4 < 2 ? fixed_weight(row) : fixed_weight(row + 8));
#pragma unroll
          for (int column = 0; column < 2; ++column) {
            const float value =
                sums.values[index_in((first + row) / 16 * 2 + column, pair + i % 2)];
            weighted[column] = fmaf(value, weight, weighted[column]);
            squares[column] = fmaf(value, value, squares[column]);
          }
        }
      }
    }
    // Four lanes share two columns, and each adds one of the four totals.
    const int lane = threadIdx.x % 4;
    float own = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float total = i < 2 ? weighted[i % 2] : squares[i % 2];
      total += __shfl_xor_sync(0xffffffff, total, 1);
      total += __shfl_xor_sync(0xffffffff, total, 2);
      if (i == lane) own = total;
    }
    const Sums out = checksum.columns.from(batch_, first_column_ + column_of_quad(lane));
    if (column_of_quad(lane) < columns_) atomicAdd(lane < 2 ? out.weighted : out.squares, own);
    __syncwarp();
  }

  const Output& output_;
  int batch_;
  int first_row_;
  int first_column_;
  int rows_;  // These two count to the end of the panel.
  int columns_;
};

}  // namespace tg::hopper::split
