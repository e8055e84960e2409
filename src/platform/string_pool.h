// One copy of each distinct text, which lasts as long as the process. Lock-free, so that a fork
// cannot strand it.
#pragma once

#include <array>
#include <atomic>
#include <climits>
#include <string>

namespace tg {

class StringPool {
 public:
  explicit constexpr StringPool(int most = INT_MAX) : most_(most) {}

  // Null if the text is new and the pool is full. Threads that race may each add a copy.
  const char* intern(const std::string& text) {
    std::atomic<const Entry*>& list = lists_[std::hash<std::string>()(text) % lists_.size()];
    for (const Entry* entry = list.load(); entry != nullptr; entry = entry->next) {
      if (entry->text == text) return entry->text.c_str();
    }
    if (count_ >= most_) return nullptr;
    ++count_;
    auto* added = new Entry{text, list.load()};
    while (!list.compare_exchange_weak(added->next, added)) continue;
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the list holds it.
    return added->text.c_str();
  }

 private:
  struct Entry {
    std::string text;
    const Entry* next;
  };

  int most_;
  std::atomic<int> count_ = 0;
  std::array<std::atomic<const Entry*>, 64> lists_{};
};

}  // namespace tg
