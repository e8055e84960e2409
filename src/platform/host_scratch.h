// Equal blocks of host memory that threads borrow. Lock-free, so that a fork cannot strand it.
#pragma once

#include <array>
#include <atomic>

#include "core/status.h"

namespace tg {

class HostScratch {
 public:
  class Lease {
   public:
    // Null borrows nothing. It maps another block only if more threads want one than ever before.
    explicit Lease(HostScratch* pool);
    ~Lease();
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    // Aligned to a page; null if there is no memory.
    char* data() const { return data_; }

   private:
    std::atomic<bool>* taken_ = nullptr;
    char* data_ = nullptr;
  };

  explicit HostScratch(size_t bytes) : bytes_(bytes) {}

  Status reserve(int blocks);

 private:
  struct alignas(64) Slot {
    std::atomic<bool> taken = false;
    std::atomic<char*> data = nullptr;
  };

  char* mapped(Slot& slot) const;

  size_t bytes_;
  std::array<Slot, 1024> slots_;
};

}  // namespace tg
