#include "check/gpu/check.h"

#include <algorithm>

namespace tg {
namespace {

int sample_count(const Problem& p) {
  // A warp takes each, so this many are one round on a large GPU.
  constexpr int64_t kMost = 1024;
  constexpr int64_t kFewest = 128;
  constexpr int64_t kOneElementIn = 32768;
  const int64_t elements = p.m * p.n * (p.shares_d() ? 1 : p.batch);
  if (elements * ceil_div<int64_t>(p.k + 1, 256) <= 4 * kMost || elements <= kFewest)
    return static_cast<int>(elements);
  return static_cast<int>(std::clamp(elements / kOneElementIn, kFewest, kMost));
}

}  // namespace

GpuCheck::GpuCheck(GpuScanner& scanner, const GpuScanner::Slot& slot, const Gemm& gemm,
                   const Plan& plan, const Queue& queue, const CheckOptions& options)
    : scanner_(scanner), slot_(slot), gemm_(gemm), queue_(queue) {
  queue_.largest = &scanner.state(slot)->largest[kMatrixD];
  task_.seen = task_.own_arithmetic = plan.fuses_checks();
  task_.read_c = gemm.operands.beta.may_be_nonzero() && gemm.operands.c != nullptr;
  if (options.level != CheckLevel::verify) return;
  slot_.verified = true;
  task_.linear = has_checksums(gemm.problem);
  task_.repair = options.repair;
  task_.samples = sample_count(gemm.problem);
  task_.seed = {static_cast<uint32_t>(options.seed),
                slot.captured() ? &scanner.state(slot)->scans : nullptr};
  const bool fast = plan_fast_checksums(plan, options.seed);
  plan_scratch(options);
  task_.wide_first = !fast && task_.linear && task_.wide != nullptr;
  task_.by_sample = !fast && !task_.wide_first;
  // Without the wide checksums' memory, a race on the inputs could not be ruled out.
  task_.also_sample = options.also_sample && fast && task_.wide != nullptr;
  task_.seen = task_.seen || !task_.by_sample;
}

GpuCheck::~GpuCheck() {
  if (allocated_ != nullptr) cuda::driver().free_async(allocated_, queue_.stream);
}

bool GpuCheck::plan_fast_checksums(const Plan& plan, uint64_t seed) {
  const bool sampled = !slot_.captured() && reads_stored_d(plan, seed);
  GpuChecksum::Sources sources = GpuChecksum::possible(gemm_);
  sources.fused = sources.fused && plan.fuses_checks();
  sources.stored = sources.stored && (!sources.fused || sampled);
  if (!sources.fused && !sources.stored) return false;

  checksum_.emplace(scanner_.gpu(), gemm_, sources, scanner_.state(slot_));
  const int64_t floats = checksum_->floats();
  vectors_ = scanner_.vectors().lease(slot_.lane, floats * int64_t{sizeof(float)});
  if (vectors_.data == nullptr) {
    checksum_.reset();
    return false;
  }
  slot_.vectors = vectors_.region;
  task_.vectors = reinterpret_cast<float*>(vectors_.data);
  task_.floats = floats;
  checksum_->place(task_.vectors, task_.seed);
  task_.product = checksum_->product();
  queue_.probe = checksum_->probe();
  return true;
}

// Of the wide checksums' vectors and a copy of C, it takes what there is room for.
void GpuCheck::plan_scratch(const CheckOptions& options) {
  const Problem p = with_column_major_d(gemm_.problem);
  const int64_t wide_bytes =
      round_up<int64_t>(WideLayout::offset(p, WideLayout::kVectors) * sizeof(WideSum), 256);
  int64_t c_bytes = overwrites_c(gemm_) ? packed_c_bytes(p) : 0;
  if (c_bytes > options.copy_limit && !options.must_copy) c_bytes = 0;
  const auto take = [&](int64_t wide, int64_t c) {
    scratch_ = scanner_.scratch().lease(slot_.lane, wide + c);
    if (scratch_.data == nullptr) return false;
    slot_.scratch = scratch_.region;
    if (wide > 0) task_.wide = reinterpret_cast<WideSum*>(scratch_.data);
    if (c > 0) task_.c_copy = scratch_.data + wide;
    return true;
  };
  static_cast<void>(take(wide_bytes, c_bytes) ||
                    (c_bytes > 0 && (take(wide_bytes, 0) || take(0, c_bytes))));
  // A graph with an allocation in it could be instantiated only once.
  if (c_bytes > 0 && task_.c_copy == nullptr && options.must_copy && !slot_.captured() &&
      cuda::driver().allocate_async(&allocated_, c_bytes, queue_.stream) == 0) {
    task_.c_copy = allocated_;
  }
  task_.tolerance = screen_tolerance(p);
}

Status GpuCheck::before_call() const {
  TG_TRY(scanner_.before_call(slot_, gemm_, queue_.stream, task_));
  return checksum_ ? checksum_->before_call(queue_.stream) : Status();
}

Status GpuCheck::after_call() const {
  if (checksum_) TG_TRY(checksum_->after_call(queue_.stream));
  return scanner_.after_call(slot_, gemm_, queue_.stream, task_);
}

Status GpuCheck::abandon() const { return scanner_.abandon(slot_, queue_.stream, task_); }

double GpuCheck::predicted_ns(const Gpu& gpu, const Problem& p, CheckLevel level) {
  constexpr double kLaunchNs = 4000;
  constexpr double kShareOfPeak = 0.6;
  const bool verifies = level == CheckLevel::verify;
  const double bytes = verifies ? p.bytes() : p.bytes_of(p.d, Axis::m, Axis::n);
  return (verifies ? 5 : 1) * kLaunchNs + bytes / (kShareOfPeak * gpu.properties().bytes_per_ns);
}

}  // namespace tg
