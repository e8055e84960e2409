// Writing a warp's 16 rows of accumulators to global memory, at any alignment.
//
// Eight rows at a time go to the warp's own staging buffer, each shifted to be congruent with its
// destination modulo 16 bytes. The aligned middle of a row then leaves as one asynchronous bulk
// copy, and the few elements at either end by plain stores. No tensor map is needed, and no warp
// waits for another.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "backends/hopper/tiles.h"
#include "backends/hopper/wgmma.cuh"

namespace tg::hopper {

// Two neighbouring elements of an output type.
template <typename T>
struct Pair;

template <>
struct Pair<float> {
  using Bits = float2;
  __device__ static Bits from(float x, float y) { return {x, y}; }
  __device__ static Bits taint(Bits sum, Bits v) {
    return {fmaf(v.x, 0, sum.x), fmaf(v.y, 0, sum.y)};
  }
};

template <>
struct Pair<__half> {
  using Bits = __half2;
  __device__ static Bits from(float x, float y) { return __floats2half2_rn(x, y); }
  __device__ static Bits taint(Bits sum, Bits v) { return __hfma2(v, from(0, 0), sum); }
};

template <>
struct Pair<__nv_bfloat16> {
  using Bits = __nv_bfloat162;
  __device__ static Bits from(float x, float y) { return __floats2bfloat162_rn(x, y); }
  __device__ static Bits taint(Bits sum, Bits v) { return __hfma2(v, from(0, 0), sum); }
};

// A warp's rows of some matrix.
template <typename T>
struct Rows {
  T* first;
  int64_t stride;
  int count;   // That lie inside the matrix; it may be negative, or above 16.
  int length;  // Likewise.

  __device__ bool pairs_aligned() const {
    return reinterpret_cast<uintptr_t>(first) % (2 * sizeof(T)) == 0 && stride % 2 == 0;
  }
};

// A thread's part of kColumns columns of one row, on their way out. The epilogue works on such
// copies, never on the accumulators: ptxas keeps those as one block, and changing them in place
// would need a second set.
template <int kColumns>
struct Chunk {
  static constexpr int kCount = kColumns / 4;
  int half;
  int first_column;
  float values[kCount];

  // Of values[i], less the thread's own 2 (lane % 4).
  __device__ int column(int i) const { return first_column + i / 2 * 8 + i % 2; }

  // Replaces each value with change(value, its column).
  template <typename Change>
  __device__ __forceinline__ void map(Change change) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = change(values[i], column(i));
  }
};

template <Tile kTile>
class Storer {
 public:
  __device__ Storer(char* shared, int consumer_warp)
      : buffers_(shared + kTile.store_offset() + consumer_warp * kTile.store_bytes_per_warp()) {}

  // Each chunk passes through transform(chunk). Sets *suspect, unless that is null, if a
  // converted value is NaN or Inf.
  template <typename T, typename Transform>
  __device__ __forceinline__ void store(Accumulators<kTile.inner>& acc, const Rows<T>& rows,
                                        uint32_t* suspect, const Transform& transform) const {
    using Bits = typename Pair<T>::Bits;
    // A buffer holds 8 rows of 16-bit elements, so f32 rows leave in two sections.
    constexpr int kLength = kTile.inner * 2 / sizeof(T);
    constexpr int kColumns = kLength % 64 == 0 ? 64 : 32;
    Bits taints[2] = {Pair<T>::from(0, 0), Pair<T>::from(0, 0)};
#pragma unroll
    for (int turn = 0; turn < 2 * kTile.inner / kLength; ++turn) {
      const int half = turn % 2;
      const int first = turn / 2 * kLength;
      Bits pairs[kLength / 8];
#pragma unroll
      for (int offset = 0; offset < kLength; offset += kColumns) {
        Chunk<kColumns> chunk{half, first + offset, {}};
        chunk.map([&](float, int column) { return acc.at(column / 8, half, column % 2); });
        transform(chunk);
#pragma unroll
        for (int j = 0; j < kColumns / 8; ++j) {
          pairs[offset / 8 + j] = Pair<T>::from(chunk.values[2 * j], chunk.values[2 * j + 1]);
        }
      }
      send_half(pairs, rows, half, first);
      // Zero times a value is NaN only if the value is not finite. This runs while the copy does.
      if (suspect == nullptr) continue;
#pragma unroll
      for (int j = 0; j < kLength / 8; ++j) taints[j % 2] = Pair<T>::taint(taints[j % 2], pairs[j]);
    }
    if (suspect != nullptr) {
      const Bits sum = Pair<T>::taint(taints[0], taints[1]);
      if (isnan(static_cast<float>(sum.x) + static_cast<float>(sum.y))) *suspect = 1;
    }
  }

  // Shared memory must outlive the copies that read it.
  __device__ void drain() const { ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>()); }

 private:
  template <typename Bits, int kGroups, typename T>
  __device__ __forceinline__ void send_half(const Bits (&pairs)[kGroups], const Rows<T>& rows,
                                            int half, int first_column) const {
    const int row = threadIdx.x % 32 / 4;
    const int in_quad = threadIdx.x % 4;
    T* to = rows.first + (row + 8 * half) * rows.stride + first_column;
    T* staged = reinterpret_cast<T*>(buffers_ +
                                     (half % kTile.store_buffers * 8 + row) * kTile.store_pitch() +
                                     reinterpret_cast<uintptr_t>(to) % 16);
    T* mine = staged + 2 * in_quad;
    ptx::cp_async_bulk_wait_group_read(ptx::n32_t<kTile.store_buffers - 1>());
    __syncwarp();
    if (rows.pairs_aligned()) {
#pragma unroll
      for (int j = 0; j < kGroups; ++j) *reinterpret_cast<Bits*>(mine + 8 * j) = pairs[j];
    } else {
#pragma unroll
      for (int j = 0; j < kGroups; ++j) {
        mine[8 * j] = pairs[j].x;
        mine[8 * j + 1] = pairs[j].y;
      }
    }
    ptx::fence_proxy_async(ptx::space_shared);
    __syncwarp();
    const int length = min(rows.length - first_column, 8 * kGroups);
    if (row + 8 * half < rows.count && length > 0) send_row(staged, to, length, in_quad);
    ptx::cp_async_bulk_commit_group();
  }

  // By the four lanes that hold the row.
  template <typename T>
  __device__ __forceinline__ static void send_row(const T* staged, T* to, int length, int in_quad) {
    constexpr int kPer16Bytes = 16 / sizeof(T);
    const int to_boundary = -reinterpret_cast<uintptr_t>(to) % 16 / sizeof(T);
    const int head = min(to_boundary, length);
    const int body = (length - head) / kPer16Bytes * kPer16Bytes;
    if (in_quad == 0 && body > 0) {
      ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, to + head, staged + head,
                         body * sizeof(T));
    }
    if (body == length) return;
#pragma unroll
    for (int i = 0; i < kPer16Bytes; i += 4) {
      const int front = i + in_quad;
      const int back = head + body + front;
      if (front < head) to[front] = staged[front];
      if (back < length) to[back] = staged[back];
    }
  }

  char* buffers_;
};

}  // namespace tg::hopper
