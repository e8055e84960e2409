// Enqueues scans behind GPU calls, and reads their verdicts when they arrive. Nothing here waits
// for the GPU, and reading a verdict needs no CUDA call, so it works in any thread and during exit.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "check/checksum_memory.h"
#include "check/scan_params.h"
#include "core/finding.h"
#include "platform/gpu.h"

namespace tg {

class GpuScanner {
 public:
  // A call's place among those in flight.
  struct Slot {
    int index;
    bool captured;  // Then it belongs to the graph for good.
    bool verified = false;
    int arena = -1;  // Of the checksums' memory.
  };

  struct Progress {
    uint32_t scans = 0;
    uint32_t faults = 0;
    uint32_t suspects = 0;
    bool partial = false;
  };

  // In the current context, which must be that of `gpu`.
  static Result<std::unique_ptr<GpuScanner>> create(const Gpu& gpu);

  // None if too many calls are in flight or in graphs.
  std::optional<Slot> acquire(cuda::Stream stream);
  void release(Slot slot);

  const Gpu& gpu() const { return *gpu_; }
  ChecksumMemory& checksum_memory() { return *checksum_memory_; }
  // In device memory.
  ScanState* state(Slot slot) const { return &states_[slot.index]; }

  Status before_call(Slot slot, const Gemm& gemm, cuda::Stream stream) const;
  Status after_call(Slot slot, const Gemm& gemm, cuda::Stream stream,
                    const ScanTask& task = {}) const;
  // In place of after_call(), when the call failed.
  Status abandon(Slot slot, cuda::Stream stream, const ScanTask& task) const;

  Progress progress(Slot slot) const;
  Fault first_fault(Slot slot, const Problem& problem) const;

 private:
  Status enqueue(ScanParams params, Slot slot, cuda::Stream stream) const;

  cuda::Function kernel_ = nullptr;
  const Gpu* gpu_ = nullptr;
  std::optional<ChecksumMemory> checksum_memory_;
  ScanState* states_ = nullptr;
  ScanReport* reports_ = nullptr;
  ScanReport* reports_on_device_ = nullptr;

  std::mutex mutex_;
  // Oldest first, so that a slot is reused only long after the last block of its scan has read it.
  std::deque<int> free_;
  int captured_ = 0;
};

}  // namespace tg
