// The checksums of a product whose vectors do not fit in the checks' memory.
//
// After the call, the product is checked in slices, which use the same vectors in turn. Slices of
// the batch, the rows or the columns are each compared by themselves. Slices of the terms add to
// the same (x A) B, which is compared after the last. The suspects collect in the ScanState, and
// the scan kernel goes on from there.
#pragma once

#include <optional>

#include "check/gpu/checksum_site.h"
#include "check/gpu/scan_params.h"
#include "core/subproblem.h"

namespace tg {

class SlicedChecksum {
 public:
  // The bytes that a slice may take for the vectors of F32Checksum, or of F64Kernels.
  struct Room {
    int64_t f32 = 0;
    int64_t f64 = 0;
  };

  // Returns nothing if neither kind suits the product, or if it would take too many slices. With no
  // room for f64, the answer does not depend on the product's pointers.
  static std::optional<SlicedChecksum> plan(const ChecksumSite& site, const Gemm& gemm,
                                            const Room& room);

  bool in_f64() const { return in_f64_; }
  int64_t bytes() const { return bytes_for(slice_); }
  // Gives it bytes() of device memory, which for f32 must hold zeros, and does again afterwards.
  // `task` has the call's seed, its tolerance and its gate. If this is never called, the same
  // kernels are launched and do nothing, so that every capture of a call gets the same nodes.
  void place(char* memory, const ScanTask& task);

  // These enqueue kernels, before and after the call.
  Status take_fingerprint() const;
  Status compare_slices() const;

 private:
  SlicedChecksum(const ChecksumSite& site, const Gemm& gemm, bool in_f64);

  int64_t bytes_for(const Extent& slice) const;
  // Halves the batch of a slice, or if that is 1, the side that saves the most memory.
  void halve();
  // Returns a slice in the caller's layout. If k is divided, only its last slice has C and the
  // bias, so that they are counted once.
  Gemm slice_at(const Extent& first) const;
  bool has_last_terms(const Extent& first) const { return first.k + slice_.k >= gemm_.problem.k; }
  int64_t first_line(const Extent& first) const { return first.batch * gemm_.problem.n + first.n; }
  Status check_in_f32(const Extent& first) const;
  Status check_in_f64(const Extent& first) const;

  ChecksumSite site_;
  Gemm gemm_;     // It has D column-major.
  bool swapped_;  // Whether that took a transpose.
  bool in_f64_;
  Extent slice_;  // The size of all slices but those at an edge.
  char* memory_ = nullptr;
  ScanTask task_;
};

}  // namespace tg
