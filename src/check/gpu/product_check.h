// The check of a product in device memory.
//
// It chooses a CheckMode, leases memory from the context's GpuCheckPool, and enqueues kernels
// around the call in the call's own stream. In the usual mode, the stream then holds:
//
//   truegemm_checksum_gemv    x A, and x C if the call adds C
//   truegemm_checksum_gemv    (x A) B
//   the call itself
//   truegemm_checksum_gemv    x D, unless the call's kernel has fused this sum
//   truegemm_scan             compares, recomputes the columns that differ, and writes the verdict
//
// The first two sums are taken while the call runs if that saves time: by the plan's own kernel, or
// else in a SideStream. With remembered sums of A (weight_table.h), a scan kernel that only makes
// sure of them takes the place of the first. If the product also has few columns, the last scan
// kernel sums D as well, and in a graph it does everything (short_check.cuh).
//
// The kernels of a captured call depend only on the call, its plan and the settings, so that the
// program can update its graph from a new capture. One that has no memory or no slot still gets
// them all, and they do less or nothing.
#pragma once

#include <optional>

#include "check/check.h"
#include "check/gpu/f32_checksum.h"
#include "check/gpu/f64_kernels.h"
#include "check/gpu/sliced_checksum.h"

namespace tg {

class GpuProductCheck final : public Check {
 public:
  // Returns null if there is no slot.
  static std::unique_ptr<Check> create(const CheckRequest& request);

  // With too little memory for its checksums, a call is verified in slices, or failing that by a
  // sample of its elements.
  GpuProductCheck(GpuCheckPool& pool, const GpuCheckPool::Slot& slot, const Gemm& gemm,
                  const Plan& plan, const LaunchContext& launch, const CheckOptions& options);
  ~GpuProductCheck() override;
  GpuProductCheck(const GpuProductCheck&) = delete;
  GpuProductCheck& operator=(const GpuProductCheck&) = delete;

  void before(LaunchContext& launch) override;
  CheckResult after(const Status& ran) override;
  Operation operation() const override;

  // The steps of before() and after(), for a benchmark or a test that reads the slot itself. The
  // plan runs with launch(), between the other two.
  Status enqueue_before();
  const LaunchContext& launch() const { return launch_; }
  Status enqueue_after() const;
  const GpuCheckPool::Slot& slot() const { return slot_; }
  bool overlaps() const { return checksum_ && checksum_->overlaps(); }
  WeightMode weight_mode() const { return task_.weights; }

  // Returns roughly the time that verifying an operation adds, on the GPU and the host together.
  static double predicted_ns(const Device& gpu, double operand_bytes);
  // The same for a replay that a budget has chosen.
  static double predicted_replay_ns(const Device& gpu, double operand_bytes);

 private:
  // Returns false if the f32 checksums do not apply, or have no memory.
  bool prepare_f32_checksums(const Plan& plan, const CheckOptions& options);
  // Returns false if the product cannot be checked in slices, or they have no memory.
  bool prepare_slices(const CheckOptions& options);
  // Lets the checksums use remembered sums if they can, and returns the seed of x.
  Seed choose_sums_of_a(const CheckOptions& options);
  // Returns whether the inputs may be summed while the call runs.
  bool may_overlap(const CheckOptions& options) const;
  const ChecksumTask* checksum_task() const { return checksum_task_ ? &*checksum_task_ : nullptr; }
  ChecksumSite site() const;
  CheckMemory::Lease lease(CheckMemory& memory, int64_t bytes) const;
  void lease_scratch(const CheckOptions& options);

  GpuCheckPool& pool_;
  GpuCheckPool::Slot slot_;
  const Gemm& gemm_;
  Arithmetic arithmetic_;
  bool fused_;        // Whether the plan's own kernel does part of the check.
  Coverage if_idle_;  // What the call counts as if it has the idle slot.
  LaunchContext launch_;
  ScanTask task_;
  std::optional<F32Checksum> checksum_;
  std::optional<ChecksumTask> checksum_task_;
  std::optional<F64Kernels> f64_kernels_;
  std::optional<SlicedChecksum> slices_;
  CheckMemory::Lease vectors_;
  CheckMemory::Lease scratch_;
  void* allocated_ = nullptr;  // Holds a C that must be copied, and does not fit in the pool.
  Status enqueued_;            // The outcome of before().
};

}  // namespace tg
