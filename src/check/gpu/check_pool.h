// The memory that one context's checks use, and the launches of their scan kernels.
//
// Each checked call takes a slot, which is a ScanState on the device and a ScanReport in host
// memory. The slot is released once its verdict has been read, or, for a call that was captured in
// a graph, once that graph is destroyed.
//
// Nothing here waits for the GPU. Reading a verdict needs no CUDA call, so it works in any thread
// and during exit.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "check/gpu/memory.h"
#include "check/gpu/scan_params.h"
#include "check/gpu/side_stream.h"
#include "check/gpu/weight_table.h"
#include "check/sampling_policy.h"
#include "core/tensor_scan.h"
#include "platform/device.h"

namespace tg {

class GpuCheckPool {
 public:
  struct Config {
    int64_t device_bytes = 64 * kMiB;  // The device memory to use, including that of the kernels.
    int64_t capture_bytes = 0;         // The size of one capture buffer in host memory.
    int64_t hold_ms = 0;  // The longest that a stream waits for a finding to be written.
  };

  // The counts of a ScanReport. Nothing resets those of a slot for graphs, because that would take
  // a kernel, so each call counts from where the last one stopped.
  struct Counts {
    uint32_t scans = 0;
    uint32_t faults = 0;
    uint32_t repairs = 0;
  };

  // What the pool has lent to one checked call.
  struct Slot {
    int index;
    uint32_t sequence = 0;  // See ScanParams::sequence.
    CheckMemory::StreamKey stream_key;
    GraphLifetime graph;
    Counts earlier;
    // An idle slot is only a placeholder, for a captured call whose kernels must do nothing.
    bool idle = false;
    bool verified = false;  // False if the call is only scanned.
    bool sampled = false;   // Whether only some replays of its graph are checked.
    int vectors = -1;       // The region that it leases from vectors(), or -1.
    int scratch = -1;       // The region that it leases from scratch(), or -1.
    uint64_t watched = 0;   // The WeightTable's key for the fingerprint that it reports, or 0.

    bool captured() const { return stream_key.capture != 0; }
  };

  // A copy of a slot's ScanReport, which describes the fields. For a call in a graph, the first
  // three count all replays so far.
  struct Progress {
    uint32_t scans = 0;
    uint32_t faults = 0;
    uint32_t repairs = 0;
    uint32_t suspects = 0;
    bool partial = false;
    bool needed_c = false;
    bool changed = false;
    bool only_scanned = false;
    bool failed = false;
    Magnitudes largest;
  };

  // A capture that the GPU has left in host memory.
  struct BufferedCapture {
    Excerpt excerpt;
    const char* tensors;
  };

  // `gpu` must be current on this thread.
  static Result<std::unique_ptr<GpuCheckPool>> create(const Device& gpu, const Config& config);

  // These two return nothing if too many calls are in flight. If too many are in graphs, a captured
  // call gets an idle slot. A tensor scan does not advance the sequence number, so the calls
  // before and after it still count as consecutive.
  std::optional<Slot> acquire(Stream stream) { return acquire(stream, 1); }
  std::optional<Slot> acquire_for_tensor(Stream stream) { return acquire(stream, 0); }
  Slot idle_slot(Stream stream) const;
  void release(const Slot& slot);

  const Device& gpu() const { return *gpu_; }
  // The vectors of the f32 checksums. This memory is zero, and each check must zero it again.
  CheckMemory& vectors() { return vectors_; }
  // The vectors of the f64 checksums, and copies of C.
  CheckMemory& scratch() { return scratch_; }
  WeightTable& weights() { return weights_; }
  // These two return addresses in device memory.
  ScanState* state(const Slot& slot) const { return &states_[slot.index]; }
  SharedDeviceState* shared_state() const { return shared_; }

  // Returns the side stream that goes with a region of vectors(), or null if that has none.
  const SideStream* side_stream(int region) const;
  // Returns whether some call had a wrong result, or inputs that changed while it ran.
  bool saw_wrong_result_or_race() const { return saw_wrong_result_or_race_; }

  FirstCalls& first_calls() { return first_calls_; }

  // Each of these four enqueues at most one kernel.
  Status scan_before_call(const Slot& slot, const Gemm& gemm, Stream stream, const ScanTask& task,
                          const ChecksumTask* checksums = nullptr) const;
  Status scan_after_call(const Slot& slot, const Gemm& gemm, const Arithmetic& arithmetic,
                         Stream stream, const ScanTask& task = {},
                         const ChecksumTask* checksums = nullptr) const;
  Status scan_tensor(const Slot& slot, const TensorScan& tensor, Stream stream) const;
  // Takes the place of scan_after_call() when the call has failed.
  Status abandon(const Slot& slot, Stream stream, const ScanTask& task) const;

  // For a check that has a kernel of its own. Only the addresses and sizes of memory are set.
  ScanParams memory_of(const Slot& slot) const;

  Progress progress(const Slot& slot) const;
  // These two are valid from when progress() counts a fault until acknowledge() is called.
  Fault fault(const Slot& slot) const;
  std::optional<BufferedCapture> buffered_capture(const Slot& slot) const;
  // Lets the GPU reuse the slot's evidence and its capture buffer.
  void acknowledge(const Slot& slot, const Progress& progress);

  // Tells the GPU which faults to capture, with a bit for each Kind.
  void set_kinds_to_capture(uint32_t kinds) const;
  // The Collector calls it after each pass over the slots. That releases the streams which are
  // waiting for their findings to be written.
  void finish_round() const;

 private:
  std::optional<Slot> acquire(Stream stream, uint32_t sequence_step);
  // Returns the number of slots.
  Result<int> reserve_device_memory(int64_t bytes);
  ScanReport& report_of(const Slot& slot) const;
  void set_memory(ScanParams& params, const Slot& slot) const;
  Status enqueue(ScanParams& params, const Slot& slot, Stream stream) const;

  Kernel kernel_ = nullptr;
  Kernel tensor_kernel_ = nullptr;
  const Device* gpu_ = nullptr;
  CheckMemory vectors_;
  CheckMemory scratch_;
  WeightTable weights_;
  ScanState* states_ = nullptr;
  SharedDeviceState* shared_ = nullptr;
  MappedMemory reports_;
  MappedMemory control_;
  MappedMemory capture_buffers_;
  int64_t capture_bytes_ = 0;
  std::atomic<bool> has_had_fault_ = false;
  std::atomic<bool> saw_wrong_result_or_race_ = false;
  std::vector<SideStream> side_streams_;
  FirstCalls first_calls_;

  std::mutex mutex_;
  // The oldest free slot comes first, so that a slot is reused only long after the last block of
  // its scan has read it.
  std::deque<int> free_;
  std::deque<int> free_for_graphs_;
  uint32_t sequence_ = 0;
};

}  // namespace tg
