#include "check/gpu_check.h"

namespace tg {
namespace {

// Accumulators do not show a lost store, so D is read too: on a plan's first runs, and then at
// random.
constexpr uint64_t kFirstRuns = 2;
constexpr uint64_t kOneRunIn = 32;

}  // namespace

GpuCheck::GpuCheck(GpuScanner& scanner, const GpuScanner::Slot& slot, const Gemm& gemm,
                   const Plan& plan, const Queue& queue, CheckLevel level, uint64_t seed)
    : scanner_(scanner), slot_(slot), gemm_(gemm), queue_(queue) {
  const bool fused = plan.fuses_checks();
  queue_.suspect = &scanner.state(slot)->suspect;
  task_.only_if_suspect = fused;
  if (level != CheckLevel::verify) return;
  const bool sampled =
      !slot.captured && (plan.count_verified_run() < kFirstRuns || (seed >> 32) % kOneRunIn == 0);
  GpuChecksum::Sources sources = GpuChecksum::possible(gemm);
  sources.fused = sources.fused && fused;
  sources.stored = sources.stored && (!sources.fused || sampled);
  if (!sources.fused && !sources.stored) return;

  GpuChecksum checksum(scanner.gpu(), gemm, sources);
  const int64_t floats = checksum.floats();
  unsigned long long stream_id = 0;
  if (slot.captured) {
    memory_ = scanner.checksum_memory().for_graph(floats);
  } else if (cuda::driver().stream_id(queue.stream, &stream_id) == 0) {
    memory_ = scanner.checksum_memory().for_stream(stream_id, floats);
  }
  if (memory_.data == nullptr) return;
  checksum.place(memory_.data, {static_cast<uint32_t>(seed),
                                slot.captured ? &scanner.state(slot)->scans : nullptr});
  checksum_.emplace(checksum);
  queue_.probe = checksum.probe();
  slot_.arena = memory_.arena;
  slot_.verified = true;
  // A checksum of D is not finite if any of its elements is not.
  task_ = {
      .only_if_suspect = true, .own_arithmetic = fused, .vectors = memory_.data, .floats = floats};
}

Status GpuCheck::before_call() const {
  TG_TRY(scanner_.before_call(slot_, gemm_, queue_.stream));
  return checksum_ ? checksum_->before_call(queue_.stream) : Status();
}

Status GpuCheck::after_call() const {
  if (checksum_) TG_TRY(checksum_->after_call(scanner_.state(slot_), queue_.stream));
  return scanner_.after_call(slot_, gemm_, queue_.stream, task_);
}

Status GpuCheck::abandon() const { return scanner_.abandon(slot_, queue_.stream, task_); }

}  // namespace tg
