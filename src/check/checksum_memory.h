// Zeroed device memory for the checksums' vectors, reserved once. Whoever uses it zeroes it again.
//
// The calls of one stream run in order, so they share an arena, which passes to another stream only
// when they have all reported. A captured call may be replayed at any time, and keeps its own part.
#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "core/portable.h"

namespace tg {

class ChecksumMemory {
 public:
  static constexpr int kArenas = 8;
  static constexpr int64_t kArenaFloats = kMiB;
  static constexpr int64_t kGraphFloats = 4 * kMiB;
  static constexpr int64_t kFloats = kArenas * kArenaFloats + kGraphFloats;

  struct Lease {
    float* data = nullptr;  // Null if there was none to be had.
    int arena = -1;         // To release when the call has reported.
    // Keeps another thread's call on the same stream from coming between this one's kernels.
    std::unique_lock<std::mutex> lock;
  };

  // `data` may be null.
  explicit ChecksumMemory(float* data) : data_(data) {}

  Lease for_stream(uint64_t stream_id, int64_t floats);
  Lease for_graph(int64_t floats);
  void release(int arena) { --arenas_[arena].calls; }

 private:
  struct Arena {
    std::mutex enqueuing;
    uint64_t stream_id = 0;
    std::atomic<int> calls = 0;  // In flight.
  };

  float* data_;
  std::mutex mutex_;
  std::array<Arena, kArenas> arenas_;
  int64_t graph_floats_ = 0;
};

}  // namespace tg
