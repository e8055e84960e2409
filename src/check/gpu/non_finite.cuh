// Reads C or D once, to count its NaNs and Infs, to find its largest magnitude, and to copy C.
//
// Each warp takes pieces of up to kScanWarpBytes from a line. A fast pass finds a piece's largest
// magnitude, and the piece is read element by element only if that is not finite.
#pragma once

#include "check/gpu/block_task_queue.cuh"
#include "check/gpu/warp_max.cuh"
#include "core/exact.cuh"

namespace tg {

// A whole warp calls it for a piece of real floating-point elements. Returns the largest
// magnitude_bits() among those that this lane read.
__device__ inline uint32_t largest_in_piece(const char* piece, int bytes, Type type) {
  const int lane = threadIdx.x % 32;
  const int size = size_of(type);
  const int head = min(static_cast<int>(-reinterpret_cast<uintptr_t>(piece) % 16), bytes);
  const int chunks = (bytes - head) / 16;
  uint4 words[kScanWarpBytes / 16 / 32];
#pragma unroll
  for (int i = 0; i < kScanWarpBytes / 16 / 32; ++i) {
    const int chunk = 32 * i + lane;
    words[i] =
        chunk < chunks ? __ldcg(reinterpret_cast<const uint4*>(piece + head) + chunk) : uint4{};
  }
  // Lanes 0 to 15 take the elements before the first chunk, and the others those after the last.
  const int edge = lane < 16 ? lane * size : head + 16 * chunks + (lane - 16) * size;
  const double on_edge =
      edge < (lane < 16 ? head : bytes) ? load_as<double>(type, piece + edge, 0) : 0;
  // Shifted to the top of a word and without its sign, an element's magnitude compares as an
  // integer.
  uint32_t top = 0;
  const auto take = [&](int shift) {
#pragma unroll
    for (const uint4& word : words) {
      top = max(top, max(word.y << shift, word.w << shift));
      if (size < 8) top = max(top, max(word.x << shift, word.z << shift));
    }
  };
  for (int shift = 1; shift < 32; shift += 8 * size) take(shift);
  top >>= 1;
  double largest = __uint_as_float(type == Type::bf16 ? top & 0xffff0000 : top);
  if (type == Type::f64) largest = __hiloint2double(static_cast<int>(top), 0);
  if (type == Type::f16) largest = __half2float(__ushort_as_half(top >> 16));
  if (is_fp8(type)) {
    largest = __half2float(
        __nv_cvt_fp8_to_halfraw(top >> 24, type == Type::e4m3 ? __NV_E4M3 : __NV_E5M2));
  }
  return max(magnitude_bits(largest), magnitude_bits(on_edge));
}

// Reads a piece element by element, adds its non-finite values to `total`, and returns this lane's
// largest magnitude_bits(). `first` is the index of the piece's first element in storage order, not
// counting padding.
__device__ __noinline__ inline uint32_t count_piece(const Gemm& gemm, const Operand& operand,
                                                    const char* piece, int count, int64_t first,
                                                    NonFiniteCounts& total) {
  const Problem& p = gemm.problem;
  const bool by_columns = operand.column_major();
  const int64_t length = by_columns ? p.m : p.n;
  const int64_t lines = by_columns ? p.n : p.m;
  // What lies beyond the last group was not written.
  const int64_t grouped_end = p.shares_d() ? gemm.range(p.grouped, p.batch - 1).end : 0;
  // Dividing once for each piece, and not for each element, keeps a matrix full of NaNs affordable.
  int64_t along = (first + threadIdx.x % 32) % length;
  int64_t line = (first + threadIdx.x % 32) / length % lines;
  int64_t batch = (first + threadIdx.x % 32) / length / lines;
  uint32_t counts[kNonFiniteClasses] = {};
  unsigned long long inverted_first[kNonFiniteClasses] = {};
  uint32_t largest = 0;
  for (int i = threadIdx.x % 32; i < count; i += 32, along += 32) {
    for (; along >= length; along -= length) {
      if (++line == lines) {
        line = 0;
        ++batch;
      }
    }
    const Position at{batch, by_columns ? along : line, by_columns ? line : along};
    if (!operand.stores(at.row, at.col) ||
        (p.shares_d() && (p.grouped == Axis::m ? at.row : at.col) >= grouped_end)) {
      continue;
    }
    Number value = load_number(operand.type, piece, i);
    if (operand.hermitian && at.row == at.col) value.im = 0;
    largest = max(largest, max(magnitude_bits(value.re), magnitude_bits(value.im)));
#pragma unroll
    for (int kind = 0; kind < kNonFiniteClasses; ++kind) {
      if (non_finite_classes(value) != 1U << kind) continue;
      ++counts[kind];
      inverted_first[kind] =
          max(inverted_first[kind], ~static_cast<unsigned long long>(ordinal_of(p, at)));
    }
  }
#pragma unroll
  for (int kind = 0; kind < kNonFiniteClasses; ++kind) {
    if (!__any_sync(kWholeWarp, counts[kind] > 0)) continue;
    for (int distance = 16; distance > 0; distance /= 2) {
      counts[kind] += __shfl_xor_sync(kWholeWarp, counts[kind], distance);
      inverted_first[kind] =
          max(inverted_first[kind], __shfl_xor_sync(kWholeWarp, inverted_first[kind], distance));
    }
    if (threadIdx.x % 32 != 0) continue;
    atomicAdd(&total.count[kind], counts[kind]);
    atomicMax(&total.inverted_first[kind], inverted_first[kind]);
  }
  return largest;
}

__device__ __noinline__ inline void copy_piece(char* to, const char* from, int bytes) {
  const auto copy = [&]<typename Word>(Word) {
#pragma unroll 4
    for (int i = threadIdx.x % 32; i < bytes / static_cast<int>(sizeof(Word)); i += 32)
      reinterpret_cast<Word*>(to)[i] = __ldg(reinterpret_cast<const Word*>(from) + i);
  };
  const auto alignment =
      reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from) | bytes;
  if (alignment % 16 == 0) return copy(uint4{});
  if (alignment % 2 == 0) return copy(uint16_t{});
  copy(uint8_t{});
}

// Reads a warp's share of C before the call, or of D after it. It adds to that matrix's counts in
// the ScanState, and for D it also updates the largest magnitude.
__device__ inline void count_non_finite(const ScanParams& params, const Share& share) {
  const ScanLines& lines = params.lines;
  const int64_t per_line = lines.pieces_per_line();
  const Operand& operand = params.before ? params.gemm.problem.c : params.gemm.problem.d;
  const int size = size_of(operand.type);
  const bool by_pieces = operand.fill == Fill::full && !is_integer(operand.type);
  uint32_t largest = 0;
  for (int64_t index = share.first; index < lines.pieces(); index += share.stride) {
    const int64_t line = index / per_line;
    const int64_t offset = (index - line * per_line) * kScanWarpBytes;
    const int64_t batch = line / lines.lines;
    const char* piece = static_cast<const char*>(operand.base(lines.data, batch)) +
                        batch * lines.batch_stride +
                        (line - batch * lines.lines) * lines.line_stride + offset;
    const int bytes = static_cast<int>(min(lines.line_bytes - offset, int64_t{kScanWarpBytes}));
    const int64_t packed = line * lines.line_bytes + offset;
    if (params.before && params.task.c_copy != nullptr)
      copy_piece(static_cast<char*>(params.task.c_copy) + packed, piece, bytes);
    uint32_t own =
        by_pieces ? largest_in_piece(piece, bytes, part_type(operand.type)) : kInfiniteMagnitude;
    if (__any_sync(kWholeWarp, own >= kInfiniteMagnitude)) {
      own = count_piece(params.gemm, operand, piece, bytes / size, packed / size,
                        params.before ? params.state->c : params.state->d);
    }
    largest = max(largest, own);
  }
  largest = warp_max(largest);
  if (!params.before && largest > 0 && threadIdx.x % 32 == 0)
    atomicMax(&params.state->largest[kMatrixD], largest);
}

}  // namespace tg
