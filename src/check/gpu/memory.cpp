#include "check/gpu/memory.h"

#include <algorithm>

namespace tg {
namespace {

constexpr int64_t kAlignment = 256;

}  // namespace

void CheckMemory::assign(char* data, int64_t bytes) {
  data_ = data;
  bytes_ = bytes / kAlignment * kAlignment;
}

int64_t CheckMemory::free_until(int64_t from, const Region* apart_from) const {
  int64_t end = std::max(from, graph_regions_.empty() ? bytes_ : graph_regions_.back().bytes.begin);
  for (const Region& other : regions_) {
    if (&other != apart_from && other.calls > 0 && other.bytes.end > from)
      end = std::min(end, std::max(from, other.bytes.begin));
  }
  return end;
}

bool CheckMemory::place(Region& region, int64_t bytes) const {
  Range& own = region.bytes;
  if (region.calls > 0) {
    if (own.begin + bytes > free_until(own.begin, &region)) return false;
    own.end = std::max(own.end, own.begin + bytes);
    return true;
  }
  Range gap{0, free_until(0, &region)};
  for (const Region& other : regions_) {
    if (other.calls == 0) continue;
    const Range after{other.bytes.end, free_until(other.bytes.end, &region)};
    if (after.size() > gap.size()) gap = after;
  }
  if (bytes > gap.size()) return false;
  // Place it in the middle of the gap, because the region before it may have to grow too.
  if (gap.begin > 0) gap.begin += (gap.size() - bytes) / 2 / kAlignment * kAlignment;
  own = {gap.begin, gap.begin + bytes};
  return true;
}

bool CheckMemory::free_ended_graphs() {
  return std::erase_if(graph_regions_,
                       [](const GraphRegion& each) { return each.graph.has_ended(); }) > 0;
}

char* CheckMemory::for_graph(const StreamKey& stream_key, int64_t bytes,
                             const GraphLifetime& graph) {
  for (const GraphRegion& each : graph_regions_) {
    if (each.stream_key == stream_key && each.bytes.size() >= bytes)
      return data_ + each.bytes.begin;
  }
  free_ended_graphs();
  int64_t end = bytes_;
  auto below = graph_regions_.begin();
  for (; below != graph_regions_.end() && end - bytes < below->bytes.end; ++below)
    end = below->bytes.begin;
  const int64_t begin = end - bytes;
  // The streams' regions all lie below the lowest region of a graph.
  if (below == graph_regions_.end() &&
      (bytes_ - begin > bytes_for_graphs() || free_until(begin, nullptr) < end))
    return nullptr;
  graph_regions_.insert(below, {stream_key, {begin, end}, graph});
  return data_ + begin;
}

CheckMemory::Lease CheckMemory::lease(const StreamKey& stream_key, int64_t bytes,
                                      const GraphLifetime& graph) {
  bytes = round_up(bytes, kAlignment);
  if (bytes == 0 || bytes > bytes_) return {};
  std::unique_lock lock(mutex_);
  if (stream_key.capture != 0) return {for_graph(stream_key, bytes, graph)};
  auto* region = std::find_if(regions_.begin(), regions_.end(),
                              [&](const Region& each) { return each.stream_key == stream_key; });
  if (region == regions_.end()) {
    region = std::find_if(regions_.begin(), regions_.end(),
                          [](const Region& each) { return each.calls == 0; });
  }
  if (region == regions_.end()) return {};
  if (!place(*region, bytes) && !(free_ended_graphs() && place(*region, bytes))) return {};
  region->stream_key = stream_key;
  ++region->calls;
  char* const data = data_ + region->bytes.begin;
  lock.unlock();
  return {data, static_cast<int>(region - regions_.begin()), std::unique_lock(region->enqueuing)};
}

}  // namespace tg
