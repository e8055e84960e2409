// Holds a context's memory for checks, enqueues scans, and reads their verdicts when they arrive.
// Nothing here waits for the GPU, and reading a verdict needs no CUDA call, so it works in any
// thread and during exit.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "check/gpu/memory.h"
#include "check/gpu/scan_params.h"
#include "platform/gpu.h"

namespace tg {

class GpuScanner {
 public:
  struct Sizes {
    int64_t device_bytes = 64 * kMiB;  // For all of it, the kernels too.
    int64_t stage_bytes = 0;           // Of host memory, for one capture.
    int64_t hold_ms = 0;
  };

  // A call's place among those in flight.
  struct Slot {
    int index;
    uint32_t turn = 0;
    CheckMemory::Lane lane;
    bool verified = false;
    int vectors = -1;  // Its regions of the two memories.
    int scratch = -1;

    // Then it belongs to the graph for good.
    bool captured() const { return lane.capture != 0; }
  };

  // The counts are of all its runs, and the rest of the last that had anything to say.
  struct Progress {
    uint32_t scans = 0;
    uint32_t faults = 0;
    uint32_t repairs = 0;
    uint32_t suspects = 0;
    bool partial = false;
    bool needed_c = false;
    bool changed = false;
    Magnitudes largest;
  };

  // A capture that the GPU has left in host memory.
  struct Staged {
    Excerpt excerpt;
    const char* tensors;
  };

  // In the current context, which must be that of `gpu`.
  static Result<std::unique_ptr<GpuScanner>> create(const Gpu& gpu, const Sizes& sizes);

  // None if too many calls are in flight or in graphs.
  std::optional<Slot> acquire(cuda::Stream stream);
  void release(const Slot& slot);

  const Gpu& gpu() const { return *gpu_; }
  // Zeroed, and whoever uses it zeroes it again.
  CheckMemory& vectors() { return vectors_; }
  CheckMemory& scratch() { return scratch_; }
  // In device memory.
  ScanState* state(const Slot& slot) const { return &states_[slot.index]; }

  Status before_call(const Slot& slot, const Gemm& gemm, cuda::Stream stream,
                     const ScanTask& task) const;
  Status after_call(const Slot& slot, const Gemm& gemm, cuda::Stream stream,
                    const ScanTask& task = {}) const;
  // In place of after_call(), when the call failed.
  Status abandon(const Slot& slot, cuda::Stream stream, const ScanTask& task) const;

  Progress progress(const Slot& slot) const;
  // These two hold from when a fault is counted until it is acknowledged.
  Fault fault(const Slot& slot, const Problem& problem) const;
  std::optional<Staged> staged(const Slot& slot) const;
  void acknowledge(const Slot& slot, const Progress& progress);

  void capture_kinds(uint32_t kinds) const;
  // Lets go of the streams that wait for their findings to be written down.
  void finish_round() const;

 private:
  Status reserve_device_memory(int64_t bytes);
  Status enqueue(ScanParams& params, const Slot& slot, cuda::Stream stream) const;

  cuda::Function kernel_ = nullptr;
  const Gpu* gpu_ = nullptr;
  CheckMemory vectors_;
  CheckMemory scratch_;
  ScanState* states_ = nullptr;
  Commons* commons_ = nullptr;
  MappedMemory reports_;
  MappedMemory desk_;
  MappedMemory stages_;
  int64_t stage_bytes_ = 0;
  std::atomic<bool> has_had_fault_ = false;

  std::mutex mutex_;
  // Oldest first, so that a slot is reused only long after the last block of its scan has read it.
  std::deque<int> free_;
  int captured_ = 0;
  uint32_t turn_ = 0;
};

}  // namespace tg
