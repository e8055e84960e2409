// The arguments of the kernels in sliced_checksum.cu.
#pragma once

#include "check/gpu/f32_checksum_params.h"

namespace tg {

struct FingerprintParams {
  Gemm gemm;              // It has D column-major.
  uint32_t* fingerprint;  // If it is null, the kernel does nothing.
};

struct CompareSliceParams {
  Comparison comparison;
  int64_t first_line;  // The index of the slice's first column among those of the whole batch.
  ScanState* state;
};

struct ZeroSumsParams {
  float* sums;
  int64_t floats;
};

}  // namespace tg
