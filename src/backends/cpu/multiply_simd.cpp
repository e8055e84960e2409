// The CPU microkernels and the packing routines. kernels.h states their contract.
//
// This file is compiled once for each instruction set. It must use no inline function of the
// standard library, because the linker could keep this file's AVX-512 copy for every caller.
#include <hwy/highway.h>

#include <utility>

#include "backends/cpu/kernels.h"

// A kernel's helpers must be inlined, to keep its sums in registers. But a sanitizer
// would then instrument every copy of them, which takes minutes and checks nothing more.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TG_ALWAYS_INLINE
#else
#define TG_ALWAYS_INLINE __attribute__((always_inline))
#endif

HWY_BEFORE_NAMESPACE();
namespace tg::cpu {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// AVX-512 and NEON have 32 registers, and the others 16.
constexpr bool kManyRegisters = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64;
constexpr int kMostVectors = kManyRegisters ? 4 : 2;
// With more columns, there would be too few general registers for B's addresses.
constexpr int kMostColumns = 8;

// The operand that a tile prefetches.
enum Stream { kNeither, kA, kB, kNext, kStreams };

constexpr int columns_for(int vectors) { return vectors == kMostVectors ? 6 : kMostColumns; }
constexpr int64_t least(int64_t x, int64_t y) { return x < y ? x : y; }

template <typename T>
struct Multiplier {
  using Tag = hn::CappedTag<T, 64 / sizeof(T)>;
  using Vec = hn::Vec<Tag>;
  static constexpr Tag kTag{};
  static constexpr int64_t kLanes = hn::MaxLanes(kTag);
  static constexpr int64_t kCacheLine = 64 / sizeof(T);

  template <typename D = Tag>
  static TG_ALWAYS_INLINE hn::Vec<D> load_first(const T* from, int64_t count, D d = {}) {
    if (HWY_TARGET <= HWY_AVX3) return hn::MaskedLoad(hn::FirstN(d, count), d, from);
    T lanes[kLanes] = {};
    for (int64_t i = 0; i < count; ++i) lanes[i] = from[i];
    return hn::LoadU(d, lanes);
  }

  template <typename D = Tag>
  static TG_ALWAYS_INLINE void store_first(hn::Vec<D> value, T* to, int64_t count, D d = {}) {
    if (HWY_TARGET <= HWY_AVX3) return hn::BlendedStore(value, hn::FirstN(d, count), d, to);
    T lanes[kLanes];
    hn::StoreU(value, d, lanes);
    for (int64_t i = 0; i < count; ++i) to[i] = lanes[i];
  }

  // The address is computed as an integer, since it may lie outside the operand.
  template <int kLocality>
  static TG_ALWAYS_INLINE void prefetch(const T* base, int64_t offset) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(base) + offset * sizeof(T);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, kLocality);
  }

  template <int kVectors, int kColumns, bool kWhole, bool kReadsC>
  static TG_ALWAYS_INLINE void write(const Vec (&sums)[kColumns][kVectors], const Block<T>& block,
                                     int64_t row, int64_t col) {
    const Vec alpha = hn::Set(kTag, block.alpha);
    const Vec beta = hn::Set(kTag, block.beta);
    const int64_t last = block.m - row - (kVectors - 1) * kLanes;
    const int64_t c_stride = block.c_stride;
    const int64_t d_stride = block.d_stride;
    const T* c = kReadsC ? block.c + row + col * c_stride : nullptr;
    T* d = block.d + row + col * d_stride;
#pragma GCC unroll 8
    for (int j = 0; j < kColumns; ++j, d += d_stride, c += kReadsC ? c_stride : 0) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const bool whole = kWhole || v + 1 < kVectors;
        Vec value = hn::Mul(alpha, sums[j][v]);
        if constexpr (kReadsC) {
          const T* from = c + v * kLanes;
          value = hn::MulAdd(beta, whole ? hn::LoadU(kTag, from) : load_first(from, last), value);
        }
        T* to = d + v * kLanes;
        whole ? hn::StoreU(value, kTag, to) : store_first(value, to, last);
      }
    }
  }

  // The microkernel. It computes the register tile at (row, col), from the strip of A at `a`.
  template <int kVectors, int kColumns, Stream kStream>
  static HWY_NOINLINE void tile(const Block<T>& block, const T* a, int64_t row, int64_t col) {
    const int64_t a_step = block.a_term_stride;
    const int64_t b_step = block.b_term_stride;
    const int64_t b_stride = block.b_col_stride;
    const int64_t a_ahead = block.a_ahead;
    const T* b = block.b + col * b_stride;
    Vec sums[kColumns][kVectors];
#pragma GCC unroll 32
    for (int i = 0; i < kColumns * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(kTag);
    const auto add_term = [&]() TG_ALWAYS_INLINE {
      Vec rows[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        rows[v] = hn::LoadU(kTag, a + v * kLanes);
        if (kStream == kA && v * kLanes % kCacheLine == 0) prefetch<2>(a, a_ahead + v * kLanes);
      }
#pragma GCC unroll 8
      for (int j = 0; j < kColumns; ++j) {
        const Vec factor = hn::Set(kTag, b[j * b_stride]);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) sums[j][v] = hn::MulAdd(rows[v], factor, sums[j][v]);
      }
      a += a_step;
      b += b_step;
    };

    int64_t left = block.k;
    // Each iteration consumes one cache line of every column of B, and prefetches another. The
    // first iterations also prefetch a column of D each.
    for (int j = 0; kStream == kB && left >= kCacheLine; left -= kCacheLine, ++j) {
#pragma GCC unroll 8
      for (int i = 0; i < kColumns; ++i) prefetch<2>(b, i * b_stride + block.b_ahead);
      if (j < kColumns) {
#pragma GCC unroll 5
        for (int64_t i = 0; i <= kVectors * kLanes; i += kCacheLine)
          prefetch<3>(block.d, row + (col + j) * block.d_stride + least(i, kVectors * kLanes - 1));
      }
#pragma GCC unroll 2
      for (int term = 0; term < kCacheLine; ++term) add_term();
    }
    if constexpr (kStream == kNext) {
      const NextOperands next = *block.next;
      const auto prefetch_next = [&](uintptr_t offset) TG_ALWAYS_INLINE {
#pragma GCC unroll 3
        for (const uintptr_t address : next.addresses)
          // NOLINTNEXTLINE(performance-no-int-to-ptr)
          __builtin_prefetch(reinterpret_cast<const void*>(address + offset));
      };
      uintptr_t offset = next.offset;
      for (; left >= 2; left -= 2, offset += next.step) {
        prefetch_next(offset);
        add_term();
        if (next.step > 64) prefetch_next(offset + 64);
        add_term();
      }
      block.next->offset = offset;
    }
    for (; left > 0; --left) add_term();

    if (row + kVectors * kLanes <= block.m) {
      block.beta != 0 ? write<kVectors, kColumns, true, true>(sums, block, row, col)
                      : write<kVectors, kColumns, true, false>(sums, block, row, col);
    } else {
      block.beta != 0 ? write<kVectors, kColumns, false, true>(sums, block, row, col)
                      : write<kVectors, kColumns, false, false>(sums, block, row, col);
    }
  }

  using TileKernel = void (*)(const Block<T>&, const T*, int64_t, int64_t);

  template <int kIndex>
  static constexpr TileKernel tile_at() {
    constexpr int kVectors = kIndex / kMostColumns % kMostVectors + 1;
    return tile<kVectors, least(kIndex % kMostColumns + 1, columns_for(kVectors)),
                static_cast<Stream>(kIndex / kMostColumns / kMostVectors)>;
  }

  template <int... kIndices>
  static TG_ALWAYS_INLINE TileKernel tile_kernel(int64_t index,
                                                 std::integer_sequence<int, kIndices...> /*all*/) {
    static constexpr TileKernel kTiles[] = {tile_at<kIndices>()...};
    return kTiles[index];
  }

  // Runs a block with one column, whose A is in place and has whole vectors of rows. A tile would
  // do too little work to repay its start. Here the terms of B stay in registers while the loop
  // runs down all the rows, and the bits are those of a tile.
  template <int kTerms>
  static HWY_NOINLINE void single_column(const Block<T>& block) {
    Vec factors[kTerms];
#pragma GCC unroll 8
    for (int l = 0; l < kTerms; ++l) factors[l] = hn::Set(kTag, block.b[l * block.b_term_stride]);
    const Block<T> own = block;  // The stores to D cannot change this copy.
    for (int64_t row = 0; row < own.m; row += kLanes) {
      Vec sum = hn::Zero(kTag);
#pragma GCC unroll 8
      for (int l = 0; l < kTerms; ++l)
        sum = hn::MulAdd(hn::LoadU(kTag, own.a + row + l * own.a_term_stride), factors[l], sum);
      sum = hn::Mul(hn::Set(kTag, own.alpha), sum);
      if (own.beta != 0)
        sum = hn::MulAdd(hn::Set(kTag, own.beta), hn::LoadU(kTag, own.c + row), sum);
      hn::StoreU(sum, kTag, own.d + row);
    }
  }

  static void multiply(const Block<T>& block) {
    if (block.a_ahead != 0 && block.n == 1 && block.k == kStreamedTerms)
      return single_column<kStreamedTerms>(block);
    const int64_t height = block.vectors * kLanes;
    const int64_t width = columns_for(block.vectors);
    // The last two tiles share the remaining columns evenly, since a very narrow tile is slow.
    const auto columns_at = [&](int64_t col) {
      const int64_t left = block.n - col;
      return left > width && left < 2 * width ? (left + 1) / 2 : least(left, width);
    };
    const auto run = [&](const T* a, int64_t row, int64_t col, int64_t columns,
                         Stream stream) TG_ALWAYS_INLINE {
      const int64_t vectors = (least(block.m - row, height) - 1) / kLanes + stream * kMostVectors;
      tile_kernel(vectors * kMostColumns + columns - 1,
                  std::make_integer_sequence<int, kStreams * kMostVectors * kMostColumns>())(
          block, a, row, col);
    };
    // The outer loop runs over the operand that comes from memory, so that it is read only once.
    if (block.a_ahead != 0) {
      const T* a = block.a;
      for (int64_t row = 0; row < block.m; row += height, a += block.a_strip_stride) {
        for (int64_t col = 0; col < block.n; col += columns_at(col))
          run(a, row, col, columns_at(col), col == 0 ? kA : kNeither);
      }
      return;
    }
    const Stream stream = block.b_ahead != 0 ? kB : (block.next != nullptr ? kNext : kNeither);
    for (int64_t col = 0; col < block.n; col += columns_at(col)) {
      const T* a = block.a;
      for (int64_t row = 0; row < block.m; row += height, a += block.a_strip_stride)
        run(a, row, col, columns_at(col), stream);
    }
  }

  // Computes kColumns columns of a block whose rows fit in one vector of type D.
  template <int kColumns, bool kWhole, typename D>
  static TG_ALWAYS_INLINE void tiny_tile(D d, const Block<T>& block, int64_t col) {
    const auto load = [&](const T* from) {
      return kWhole ? hn::LoadU(d, from) : load_first(from, block.m, d);
    };
    hn::Vec<D> sums[kColumns];
#pragma GCC unroll 8
    for (auto& sum : sums) sum = hn::Zero(d);
    const T* a = block.a;
    const T* b = block.b + col * block.b_col_stride;
    for (int64_t left = block.k; left > 0;
         --left, a += block.a_term_stride, b += block.b_term_stride) {
      const auto rows = load(a);
#pragma GCC unroll 8
      for (int j = 0; j < kColumns; ++j)
        sums[j] = hn::MulAdd(rows, hn::Set(d, b[j * block.b_col_stride]), sums[j]);
    }
#pragma GCC unroll 8
    for (int j = 0; j < kColumns; ++j) {
      sums[j] = hn::Mul(hn::Set(d, block.alpha), sums[j]);
      if (block.beta != 0)
        sums[j] =
            hn::MulAdd(hn::Set(d, block.beta), load(block.c + (col + j) * block.c_stride), sums[j]);
    }
    T* const first = block.d + col * block.d_stride;
    const int64_t d_stride = block.d_stride;
    const int64_t rows = block.m;
#pragma GCC unroll 8
    for (int j = 0; j < kColumns; ++j) {
      kWhole ? hn::StoreU(sums[j], d, first + j * d_stride)
             : store_first(sums[j], first + j * d_stride, rows, d);
    }
  }

  // Wide tiles are a variant of their own, so that a narrower block has no registers to save.
  template <bool kWide, bool kWhole, typename D>
  static void tiny(const void* shape, const void* a, const void* b, const void* c, void* d,
                   double alpha, double beta) {
    Block<T> block = *static_cast<const Block<T>*>(shape);
    block.a = static_cast<const T*>(a);
    block.b = static_cast<const T*>(b);
    block.c = static_cast<const T*>(c);
    block.d = static_cast<T*>(d);
    block.alpha = static_cast<T>(alpha);
    block.beta = static_cast<T>(beta);
    int64_t col = 0;
    for (; kWide && col + kMostColumns <= block.n; col += kMostColumns)
      tiny_tile<kMostColumns, kWhole>(D(), block, col);
    if (block.n - col >= 4) {
      tiny_tile<4, kWhole>(D(), block, col);
      col += 4;
    }
    if (block.n - col == 3) return tiny_tile<3, kWhole>(D(), block, col);
    if (block.n - col == 2) return tiny_tile<2, kWhole>(D(), block, col);
    if (block.n - col == 1) return tiny_tile<1, kWhole>(D(), block, col);
  }

  // It takes the narrowest vector that holds the rows, since a wider one would often straddle two
  // cache lines.
  template <int kBytes = 16>
  static TinyKernel::Function tiny_for(int64_t m, int64_t n) {
    using D = hn::CappedTag<T, kBytes / sizeof(T)>;
    constexpr auto kRows = static_cast<int64_t>(hn::MaxLanes(D()));
    if constexpr (kRows < kLanes) {
      if (m > kRows) return tiny_for<2 * kBytes>(m, n);
    }
    if (n >= kMostColumns) return m == kRows ? tiny<true, true, D> : tiny<true, false, D>;
    return m == kRows ? tiny<false, true, D> : tiny<false, false, D>;
  }

  template <int kRows, int kColumns>
  static TG_ALWAYS_INLINE void dot_tile(const Block<T>& block, int64_t row, int64_t col) {
    const T* a = block.a + row * block.a_strip_stride;
    const T* b = block.b + col * block.b_col_stride;
    Vec sums[kRows * kColumns];
#pragma GCC unroll 16
    for (Vec& sum : sums) sum = hn::Zero(kTag);
    const auto add_terms = [&](int64_t first, auto load) TG_ALWAYS_INLINE {
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
        const T* from = a + i * block.a_strip_stride + first;
        prefetch<2>(from, block.a_ahead);
        const Vec terms = load(from);
#pragma GCC unroll 4
        for (int j = 0; j < kColumns; ++j) {
          sums[i * kColumns + j] =
              hn::MulAdd(terms, load(b + j * block.b_col_stride + first), sums[i * kColumns + j]);
        }
      }
    };
    int64_t first = 0;
    for (; first + kLanes <= block.k; first += kLanes)
      add_terms(first, [](const T* from) { return hn::LoadU(kTag, from); });
    if (first < block.k)
      add_terms(first, [&](const T* from) { return load_first(from, block.k - first); });
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kColumns; ++i) {
      const T product = block.alpha * hn::GetLane(hn::SumOfLanes(kTag, sums[i]));
      const int64_t at_row = row + i / kColumns;
      const int64_t at_col = col + i % kColumns;
      block.d[at_row + at_col * block.d_stride] =
          block.beta != 0 ? product + block.beta * block.c[at_row + at_col * block.c_stride]
                          : product;
    }
  }

  template <int kRows>
  static TG_ALWAYS_INLINE void dot_rows(const Block<T>& block, int64_t row) {
    int64_t col = 0;
    for (; col + 2 <= block.n; col += 2) dot_tile<kRows, 2>(block, row, col);
    if (col < block.n) dot_tile<kRows, 1>(block, row, col);
  }

  static void dot(const Block<T>& block) {
    constexpr int kRows = kManyRegisters ? 8 : 4;
    int64_t row = 0;
    for (; row + kRows <= block.m; row += kRows) dot_rows<kRows>(block, row);
    for (; row < block.m; ++row) dot_rows<1>(block, row);
  }

  static void pack_columns(const View<T>& from, int64_t height, int64_t strip_stride,
                           T* HWY_RESTRICT to) {
    constexpr int64_t kAhead = 4;
    const int64_t rows = from.rows;
    const int64_t stride = from.col_stride;
    for (int64_t col = 0; col < from.cols; ++col) {
      const T* column = from.data + col * stride;
      T* strip = to + col * height;
      for (int64_t first = 0; first < rows; first += height, strip += strip_stride) {
        const int64_t count = least(rows - first, height);
        int64_t i = 0;
        for (; i + kLanes <= count; i += kLanes) {
          prefetch<3>(column, first + i + kAhead * stride);
          hn::StoreU(hn::LoadU(kTag, column + first + i), kTag, strip + i);
        }
        if (i < count) hn::StoreU(load_first(column + first + i, count - i), kTag, strip + i);
      }
    }
  }

#if HWY_TARGET != HWY_SCALAR
  static constexpr int64_t kPiece = 16 / sizeof(T);

  // Fills a vector with 16 bytes from every kPiece-th row. The loads put each piece in its place,
  // so the transposition needs no shuffle that crosses 16-byte boundaries.
  template <typename D>
  static TG_ALWAYS_INLINE hn::Vec<D> pieces(D d, const T* from, int64_t stride) {
    if constexpr (hn::MaxLanes(D()) == kPiece) {
      return hn::LoadU(d, from);
    } else {
      const hn::Half<D> half;
      return hn::Combine(d, pieces(half, from + hn::MaxLanes(half) * stride, stride),
                         pieces(half, from, stride));
    }
  }

  // Transposes a block of kLanes rows by kPiece columns.
  static TG_ALWAYS_INLINE void transpose(const T* from, int64_t stride, T* to, int64_t height) {
    const auto interleave = [](Vec& x, Vec& y) {
      const Vec lower = hn::InterleaveLower(kTag, x, y);
      y = hn::InterleaveUpper(kTag, x, y);
      x = lower;
    };
    Vec rows[kPiece];
#pragma GCC unroll 4
    for (int i = 0; i < kPiece; ++i) rows[i] = pieces(kTag, from + i * stride, stride);
    if constexpr (kPiece == 4) {
      interleave(rows[0], rows[2]);
      interleave(rows[1], rows[3]);
      interleave(rows[2], rows[3]);
    }
    interleave(rows[0], rows[1]);
#pragma GCC unroll 4
    for (int i = 0; i < kPiece; ++i) hn::StoreU(rows[i], kTag, to + i * height);
  }
#endif

  static void pack_rows(const View<T>& from, int64_t height, int64_t strip_stride,
                        T* HWY_RESTRICT to) {
    const int64_t stride = from.row_stride;
    const int64_t cols = from.cols;
    for (int64_t row = 0, in_strip = 0; row < from.rows; row += kLanes, in_strip += kLanes) {
      if (in_strip == height) {
        in_strip = 0;
        to += strip_stride;
      }
      const T* first = from.data + row * stride;
      const int64_t count = least(from.rows - row, kLanes);
      int64_t col = 0;
#if HWY_TARGET != HWY_SCALAR
      for (; count == kLanes && col + kPiece <= cols; col += kPiece) {
        // Prefetch the next kLanes rows: a quarter of them at each of a cache line's four pieces.
        const int64_t quarter = col / kPiece % 4;
#pragma GCC unroll 4
        for (int64_t i = 0; i < (kLanes + 3) / 4; ++i)
          prefetch<2>(first, (kLanes + 4 * i + quarter) * stride + col);
        transpose(first + col, stride, to + in_strip + col * height, height);
      }
#endif
      for (; col < cols; ++col) {
        hn::StoreU(hn::Zero(kTag), kTag, to + in_strip + col * height);
        for (int64_t i = 0; i < count; ++i)
          to[in_strip + col * height + i] = first[i * stride + col];
      }
    }
  }

  static void pack(const View<T>& from, int64_t height, int64_t strip_stride, T* to) {
    if (from.row_stride == 1) {
      pack_columns(from, height, strip_stride, to);
    } else {
      pack_rows(from, height, strip_stride, to);
    }
  }

  static constexpr MultiplyKernels<T> kKernels = {kLanes,     kMostVectors, columns_for, multiply,
                                                  tiny_for<>, dot,          pack};
};

}  // namespace

extern const BothTypes<MultiplyKernels> HWY_CONCAT(kMultiply_, TG_ISA);
const BothTypes<MultiplyKernels> HWY_CONCAT(kMultiply_, TG_ISA) = {Multiplier<float>::kKernels,
                                                                   Multiplier<double>::kKernels};

}  // namespace tg::cpu
HWY_AFTER_NAMESPACE();
