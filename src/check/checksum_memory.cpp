#include "check/checksum_memory.h"

#include <algorithm>

namespace tg {

ChecksumMemory::Lease ChecksumMemory::for_stream(uint64_t stream_id, int64_t floats) {
  if (data_ == nullptr || floats > kArenaFloats) return {};
  std::unique_lock lock(mutex_);
  auto* arena = std::find_if(arenas_.begin(), arenas_.end(),
                             [&](const Arena& each) { return each.stream_id == stream_id; });
  if (arena == arenas_.end()) {
    arena = std::find_if(arenas_.begin(), arenas_.end(),
                         [](const Arena& each) { return each.calls == 0; });
  }
  if (arena == arenas_.end()) return {};
  arena->stream_id = stream_id;
  ++arena->calls;
  lock.unlock();
  const auto index = static_cast<int>(arena - arenas_.begin());
  return {data_ + index * kArenaFloats, index, std::unique_lock(arena->enqueuing)};
}

ChecksumMemory::Lease ChecksumMemory::for_graph(int64_t floats) {
  const std::lock_guard lock(mutex_);
  if (data_ == nullptr || floats > kGraphFloats - graph_floats_) return {};
  graph_floats_ += floats;
  return {data_ + kFloats - graph_floats_, -1, {}};
}

}  // namespace tg
