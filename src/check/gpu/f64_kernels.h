// Takes the f64 checksums of a usual product with kernels of their own.
//
// The scan kernel can take them for any product (f64_checksum.cuh), but it works out each step on
// the device and waits for all its blocks in between, which costs about 90 us. These kernels leave
// the same sums and suspects, so it only has to report them, or to go on from there after a
// failure.
#pragma once

#include "check/gpu/checksum_site.h"
#include "check/gpu/f64_checksum_params.h"

namespace tg {

class F64Kernels {
 public:
  // The answer depends on the pointers, so a captured call must not ask.
  static bool suit(const Gemm& given);

  // `task` must have its seed, its tolerance and its `f64_sums`.
  F64Kernels(const ChecksumSite& site, const Gemm& gemm, const ScanTask& task);

  // With `adds_terms`, it adds to the (x A) B that an earlier slice of the terms has left.
  Status sum_inputs(bool adds_terms = false) const;
  // One of these two follows the call. The second is for SlicedChecksum.
  Status compare_output() const;
  Status compare_slice(int64_t first_line, int64_t all_terms) const;

 private:
  // `matrix` is the entry of ScanState::largest to update, or kMatrices for none.
  Status multiply(const F64Product& product, int weights, int matrix,
                  const Number& factor = {1}) const;
  Status compare(const F64Comparison& comparison, const SmallRowSearch& search) const;

  ChecksumSite site_;
  Gemm gemm_;     // It has D column-major.
  bool swapped_;  // Whether that took a transpose, which swaps A and B.
  const ScanTask& task_;
};

}  // namespace tg
