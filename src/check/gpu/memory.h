// An allocator for the checks' device memory, which is reserved once.
//
// The calls of one stream run in order, so they share a region. It passes to another stream only
// when they have all reported. The calls that are captured from one stream into one graph share
// memory in the same way. But a graph may be replayed at any time, so it keeps its memory until it
// is destroyed.
#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <vector>

#include "core/problem.h"
#include "platform/device.h"

namespace tg {

class CheckMemory {
 public:
  // Calls with the same key run in order, and so can share memory.
  struct StreamKey {
    uint64_t stream = 0;
    uint64_t capture = 0;  // The id of the graph capture, or 0 if there is none.

    bool operator==(const StreamKey&) const = default;
  };

  struct Lease {
    char* data = nullptr;  // Null if there was no room.
    int region = -1;       // Pass it to release() when the call has reported.
    // Keeps another thread's call on the same stream from coming between this one's kernels.
    std::unique_lock<std::mutex> lock;
  };

  void assign(char* data, int64_t bytes);
  int64_t bytes() const { return bytes_; }
  int64_t bytes_for_graphs() const { return bytes_ - bytes_ / 4; }

  // `graph` is needed for a key that has a capture.
  Lease lease(const StreamKey& stream_key, int64_t bytes, const GraphLifetime& graph = {});
  void release(int region) {
    if (region >= 0) --regions_[region].calls;
  }

 private:
  static constexpr int kStreams = 32;

  struct Region {
    StreamKey stream_key;
    Range bytes;
    std::atomic<int> calls = 0;  // The calls in flight that use it.
    std::mutex enqueuing;
  };

  struct GraphRegion {
    StreamKey stream_key;
    Range bytes;
    GraphLifetime graph;
  };

  // Returns the offset at which the free space after `from` ends, ignoring the region `apart_from`.
  // That is `from` itself if a region in use covers it.
  int64_t free_until(int64_t from, const Region* apart_from) const;
  // Grows a region that is in use, or moves an idle one to the largest gap. Returns false if
  // `bytes` do not fit.
  bool place(Region& region, int64_t bytes) const;
  char* for_graph(const StreamKey& stream_key, int64_t bytes, const GraphLifetime& graph);
  // Returns whether it freed anything.
  bool free_ended_graphs();

  char* data_ = nullptr;
  int64_t bytes_ = 0;
  std::mutex mutex_;
  std::array<Region, kStreams> regions_;
  // Graphs take memory from the top down. The highest region comes first.
  std::vector<GraphRegion> graph_regions_;
};

}  // namespace tg
