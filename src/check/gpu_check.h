// The checks around one GPU call. They are all enqueued, and the verdict arrives in the slot.
#pragma once

#include <optional>

#include "backends/backend.h"
#include "check/gpu_checksum.h"
#include "check/gpu_scanner.h"

namespace tg {

class GpuCheck {
 public:
  // A call that cannot be verified is still scanned.
  GpuCheck(GpuScanner& scanner, const GpuScanner::Slot& slot, const Gemm& gemm, const Plan& plan,
           const Queue& queue, CheckLevel level, uint64_t seed);

  // For the plan's run, which comes between the next two.
  const Queue& queue() const { return queue_; }
  Status before_call() const;
  Status after_call() const;
  // In place of after_call(), when it or the call failed.
  Status abandon() const;

  // To read and release.
  const GpuScanner::Slot& slot() const { return slot_; }

 private:
  GpuScanner& scanner_;
  GpuScanner::Slot slot_;
  const Gemm& gemm_;
  Queue queue_;
  ScanTask task_;
  std::optional<GpuChecksum> checksum_;
  ChecksumMemory::Lease memory_;
};

}  // namespace tg
