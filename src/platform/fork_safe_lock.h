// A lock for rare work that a fork cannot strand: it holds its owner's pid, and a child that finds
// another's takes it over. What it guarded may then be half done, and must be done again.
#pragma once

#include <atomic>
#include <cstdint>

namespace tg {

class ForkSafeLock {
 public:
  void lock();
  void unlock() { owner_.store(0, std::memory_order_release); }

 private:
  std::atomic<int32_t> owner_ = 0;
};

}  // namespace tg
