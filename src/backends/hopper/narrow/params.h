// The variants of the kernel for few columns, and its arguments.
#pragma once

#include <array>
#include <string_view>

#include "core/checksum_weights.h"
#include "core/problem.h"

namespace tg::hopper::narrow {

inline constexpr int kMostColumns = 8;
// One load of a warp takes this many terms of this many rows of A.
inline constexpr int kTermsInLoad = 64;
inline constexpr int kRowsInLoad = 4;
// A block computes this many rows of D, and a warp loads this many terms of each at once. More rows
// and fewer terms use the memory less well.
inline constexpr int kRows = 8;
inline constexpr int kTerms = 256;

struct Variant {
  int warps;  // The warps that divide k among them. One more does everything else.
  int blocks_per_sm;

  TG_HOST_DEVICE constexpr int threads() const { return 32 * (warps + 1); }
};

// Lists the variants as X(warps, blocks_per_sm). Add new ones only at the end, because
// their order numbers the solutions.
#define TG_NARROW_VARIANTS(X) X(4, 4) X(16, 1)

struct VariantKernel {
  Variant variant;
  std::string_view name;
};

#define TG_ROW(warps, blocks) VariantKernel{{warps, blocks}, "truegemm_hopper_narrow_" #warps},
inline constexpr std::array kVariants = {TG_NARROW_VARIANTS(TG_ROW)};
#undef TG_ROW

struct Params {
  // These repeat what the loop needs of `gemm`, so that it can start at once. Strides count bytes.
  const char* a;
  const char* b;
  int64_t a_stride;
  int64_t b_stride;
  int m, n, k;
  bool is_f16;
  uint32_t* largest;  // Receives the result of the fused scan, unless it is null.
  FusedChecksum checksum;
  Gemm gemm;  // D is column-major.
};

}  // namespace tg::hopper::narrow
