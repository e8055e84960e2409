#include "check/gpu/weight_table.h"

#include <algorithm>

#include "core/random.h"

namespace tg {
namespace {

// A step of a large model makes a few thousand calls.
constexpr uint64_t kUsesToBeForgotten = 16384;
constexpr size_t kMostEntries = 2 * kUsesToBeForgotten;
constexpr uint64_t kUsesBetweenSearches = 1024;
constexpr int kShapeShift = 40;

}  // namespace

uint64_t WeightTable::key_of(const Gemm& gemm, bool with_row_scales) {
  const auto& [p, operands] = gemm;
  const void* scales = with_row_scales || p.extras.block_scaled() ? operands.scale_a : nullptr;
  uint64_t shape = 0;
  for (const int64_t part : {p.m, p.k, p.a.row_stride, p.a.col_stride,
                             static_cast<int64_t>(p.a.type), int64_t{p.extras.block_lines_a}}) {
    shape = random_bits(shape, part);
  }
  const uint64_t whole = random_bits(random_bits(shape, reinterpret_cast<uintptr_t>(operands.a)),
                                     reinterpret_cast<uintptr_t>(scales));
  return shape >> kShapeShift << kShapeShift | whole >> (64 - kShapeShift) | 1;
}

void WeightTable::assign(char* data, int64_t bytes) {
  data_ = data;
  bytes_ = bytes;
}

WeightTable::Place WeightTable::find_if_constant(uint64_t key, int64_t k) {
  const std::lock_guard lock(mutex_);
  if (entries_.size() >= kMostEntries && uses_ >= next_search_) {
    forget_unused(kUsesToBeForgotten);
    next_search_ = uses_ + kUsesBetweenSearches;
  }
  Entry& entry = entries_[key];
  entry.last_use = ++uses_;
  if (entry.repeats < entry.repeats_needed || (entry.offset < 0 && uses_ < next_search_)) return {};
  Place place = place_of(entry, k);
  if (place.header != nullptr) return place;
  forget_unused(kUsesToBeForgotten);
  place = place_of(entry, k);
  if (place.header == nullptr) next_search_ = uses_ + kUsesBetweenSearches;
  return place;
}

WeightTable::Shape* WeightTable::shape_of(uint64_t key) {
  const uint64_t shape = key >> kShapeShift;
  return shapes_.size() < kMostEntries || shapes_.contains(shape) ? &shapes_[shape] : nullptr;
}

bool WeightTable::suits_graphs(uint64_t key) {
  const std::lock_guard lock(mutex_);
  Shape* const shape = shape_of(key);
  if (shape == nullptr) return true;
  const bool suits = shape->suits_graphs.value_or(shape->repeats_over_changes >= 0);
  shape->suits_graphs = suits;
  return suits;
}

WeightTable::Place WeightTable::find_for_graph(uint64_t key, int64_t k, uint64_t capture,
                                               const GraphLifetime& graph) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[key];
  entry.last_use = ++uses_;
  std::erase_if(entry.graphs, [](const auto& each) { return each.second.has_ended(); });
  entry.graphs.emplace(capture, graph);
  if (const Place place = place_of(entry, k); place.header != nullptr) return place;
  // A captured call cannot come back for a place later, so it takes one from the others.
  forget_unused(1);
  return place_of(entry, k);
}

void WeightTable::observe(uint64_t key, uint32_t fingerprint) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return;
  Entry& entry = found->second;
  const bool same = fingerprint != 0 && fingerprint == entry.fingerprint;
  if (Shape* const shape = entry.fingerprint != 0 && fingerprint != 0 ? shape_of(key) : nullptr) {
    constexpr int kRecent = 8;
    shape->repeats_over_changes =
        std::clamp(shape->repeats_over_changes + (same ? 1 : -1), -kRecent, kRecent);
  }
  if (!same && entry.repeats >= entry.repeats_needed && entry.repeats < 4 * entry.repeats_needed)
    entry.repeats_needed = std::min(4 * entry.repeats_needed, kMostRepeats);
  entry.repeats = same ? std::min(entry.repeats + 1, 4 * kMostRepeats) : 0;
  entry.fingerprint = fingerprint;
}

WeightTable::Place WeightTable::place_of(Entry& entry, int64_t k) {
  if (entry.offset < 0) {
    const std::optional<int64_t> offset = find_gap(bytes_for(k));
    if (!offset) return {};
    taken_.emplace(*offset, *offset + bytes_for(k));
    entry.offset = *offset;
    entry.seed = static_cast<uint32_t>(random_bits(uses_, reinterpret_cast<uintptr_t>(&entry)));
  }
  return {reinterpret_cast<WeightHeader*>(data_ + entry.offset), entry.seed};
}

std::optional<int64_t> WeightTable::find_gap(int64_t bytes) const {
  int64_t offset = 0;
  for (const auto& [begin, end] : taken_) {
    if (offset + bytes <= begin) break;
    offset = end;
  }
  return offset + bytes <= bytes_ ? std::optional(offset) : std::nullopt;
}

void WeightTable::forget_unused(uint64_t uses) {
  for (auto each = entries_.begin(); each != entries_.end();) {
    Entry& entry = each->second;
    std::erase_if(entry.graphs, [](const auto& held) { return held.second.has_ended(); });
    if (!entry.graphs.empty() || uses_ - entry.last_use < uses) {
      ++each;
      continue;
    }
    taken_.erase(entry.offset);
    each = entries_.erase(each);
  }
}

}  // namespace tg
