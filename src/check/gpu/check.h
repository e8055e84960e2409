// The checks around one GPU call. They are all enqueued, and the verdict arrives in the slot.
#pragma once

#include <optional>

#include "backends/backend.h"
#include "check/gpu/checksum.h"
#include "check/gpu/scanner.h"
#include "check/options.h"

namespace tg {

class GpuCheck {
 public:
  // With too little memory for its checksums, a call is verified by a sample of its elements.
  GpuCheck(GpuScanner& scanner, const GpuScanner::Slot& slot, const Gemm& gemm, const Plan& plan,
           const Queue& queue, const CheckOptions& options);
  ~GpuCheck();
  GpuCheck(const GpuCheck&) = delete;
  GpuCheck& operator=(const GpuCheck&) = delete;

  // For the plan's run, which comes between the next two.
  const Queue& queue() const { return queue_; }
  Status before_call() const;
  Status after_call() const;
  // In place of after_call(), when it or the call failed.
  Status abandon() const;

  // Null if the call overwrites it and there is no copy.
  const void* c_after_call() const { return overwrites_c(gemm_) ? task_.c_copy : gemm_.operands.c; }

  // To read and release.
  const GpuScanner::Slot& slot() const { return slot_; }

  // What the checks add to the time of the device and the host, roughly.
  static double predicted_ns(const Gpu& gpu, const Problem& problem, CheckLevel level);

 private:
  bool plan_fast_checksums(const Plan& plan, uint64_t seed);
  void plan_scratch(const CheckOptions& options);

  GpuScanner& scanner_;
  GpuScanner::Slot slot_;
  const Gemm& gemm_;
  Queue queue_;
  ScanTask task_;
  std::optional<GpuChecksum> checksum_;
  CheckMemory::Lease vectors_;
  CheckMemory::Lease scratch_;
  void* allocated_ = nullptr;  // In stream order, for a C that must be copied and does not fit.
};

}  // namespace tg
