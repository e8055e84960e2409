#include "check/gpu/sliced_checksum.h"

#include "check/gpu/f32_checksum.h"
#include "check/gpu/f64_kernels.h"
#include "check/gpu/sliced_checksum_params.h"
#include "check/options.h"

namespace tg {
namespace {

// Each slice takes five launches, and the driver queues only about a thousand for a stream.
constexpr int kMostHalvings = 7;
// This keeps every slice as well aligned as the whole product.
constexpr int64_t kSliceMultiple = 256;

constexpr F32Checksum::Sources kStoredD{.stored = true};

}  // namespace

SlicedChecksum::SlicedChecksum(const ChecksumSite& site, const Gemm& gemm, bool in_f64)
    : site_(site),
      gemm_(with_column_major_d(gemm)),
      swapped_(!gemm.problem.d.column_major()),
      in_f64_(in_f64),
      slice_{gemm_.problem.batch, gemm_.problem.m, gemm_.problem.n, gemm_.problem.k} {}

std::optional<SlicedChecksum> SlicedChecksum::plan(const ChecksumSite& site, const Gemm& gemm,
                                                   const Room& room) {
  const Problem& p = gemm.problem;
  if (!p.strided() || p.extras.block_scaled() || overwrites_c(gemm) || !has_checksums(p)) return {};
  const bool in_f64 = !F32Checksum::possible(gemm).stored;
  if (in_f64 && !F64Kernels::suit(gemm)) return {};
  SlicedChecksum sliced(site, gemm, in_f64);
  for (int halvings = 0; halvings <= kMostHalvings; ++halvings, sliced.halve()) {
    if (sliced.bytes() <= (in_f64 ? room.f64 : room.f32)) return sliced;
  }
  return {};
}

int64_t SlicedChecksum::bytes_for(const Extent& slice) const {
  const Gemm first = subproblem(gemm_, {}, slice);
  return in_f64_ ? F64Layout::offset(first.problem, F64Layout::kSaved) * int64_t{sizeof(F64Sum)}
                 : F32Checksum(site_, first, {}, kStoredD).floats() * int64_t{sizeof(float)};
}

void SlicedChecksum::halve() {
  // The columns of a slice must be consecutive in the whole batch, so a member is divided only
  // when it is alone in its slice.
  if (slice_.batch > 1) {
    slice_.batch = ceil_div<int64_t>(slice_.batch, 2);
    return;
  }
  const Extent whole = slice_;
  for (const auto axis : {&Extent::m, &Extent::n, &Extent::k}) {
    Extent halved = whole;
    halved.*axis = round_up(ceil_div<int64_t>(whole.*axis, 2), kSliceMultiple);
    if (bytes_for(halved) < bytes()) slice_ = halved;
  }
}

void SlicedChecksum::place(char* memory, const ScanTask& task) {
  memory_ = memory;
  task_ = task;
}

Status SlicedChecksum::take_fingerprint() const {
  return site_.launch(
      "truegemm_fingerprint", kInputSamples,
      FingerprintParams{gemm_, memory_ != nullptr ? &site_.state->inputs.fingerprint : nullptr});
}

Gemm SlicedChecksum::slice_at(const Extent& first) const {
  Gemm slice = subproblem(gemm_, first, slice_);
  if (!has_last_terms(first)) {
    slice.problem.bias = {};
    slice.operands.beta = {};
  }
  if (swapped_) {
    transpose(slice.problem);
    slice.operands = transposed(slice.operands);
  }
  return slice;
}

Status SlicedChecksum::compare_slices() const {
  const Problem& p = gemm_.problem;
  for (Extent first; first.batch < p.batch; first.batch += slice_.batch) {
    for (first.m = 0; first.m < p.m; first.m += slice_.m) {
      for (first.n = 0; first.n < p.n; first.n += slice_.n) {
        for (first.k = 0; first.k < p.k; first.k += slice_.k)
          TG_TRY(in_f64_ ? check_in_f64(first) : check_in_f32(first));
      }
    }
  }
  return {};
}

Status SlicedChecksum::check_in_f32(const Extent& first) const {
  F32Checksum checksum(site_, slice_at(first), task_.tolerance, kStoredD);
  ScanTask placed = task_;
  if (memory_ != nullptr) checksum.place(reinterpret_cast<float*>(memory_), task_.seed, placed);
  TG_TRY(checksum.sum_a_and_addends());
  TG_TRY(checksum.sum_b());
  ZeroSumsParams used{placed.vectors, placed.floats};
  if (has_last_terms(first)) {
    TG_TRY(checksum.sum_output());
    CompareSliceParams params{checksum.task().comparison.comparison, first_line(first),
                              site_.state};
    params.comparison.k = static_cast<float>(gemm_.problem.k);
    const uint32_t columns = params.comparison.columns();
    if (memory_ == nullptr) params.comparison.batches = 0;
    TG_TRY(site_.launch("truegemm_compare_slice", columns, params));
  } else {
    // (x A) B comes first among the vectors, and stays for the next terms.
    const int64_t kept = 2 * (placed.product.squares - placed.product.weighted);
    used = {used.sums + kept, used.floats - kept};
  }
  return site_.launch("truegemm_zero_sums", checksum.floats() / 4, used);
}

Status SlicedChecksum::check_in_f64(const Extent& first) const {
  const Gemm slice = slice_at(first);
  ScanTask task = task_;
  // The last slice of k may have a shorter x A. Its vectors then start later by the difference, so
  // that (x A) B, which follows x A, is at the same address in all slices.
  task.f64_sums = reinterpret_cast<F64Sum*>(memory_) + (slice_.k - slice.problem.k);
  const F64Kernels kernels(site_, slice, task);
  TG_TRY(kernels.sum_inputs(first.k > 0));
  if (!has_last_terms(first)) return {};
  return kernels.compare_slice(first_line(first), gemm_.problem.k);
}

}  // namespace tg
