// A mutex that a fork waits for, so that a child never finds half done what it guards.
#pragma once

#include <pthread.h>

#include <mutex>

namespace tg {

// There is one for each `Guarded`.
template <typename Guarded>
class ForkMutex {
 public:
  static std::mutex& get() {
    static_cast<void>(hooked_);
    return mutex_;
  }

 private:
  static void lock() { mutex_.lock(); }
  static void unlock() { mutex_.unlock(); }

  static inline std::mutex mutex_;
  // As the library loads, since a fork that has begun ignores later handlers.
  static inline const int hooked_ = pthread_atfork(lock, unlock, unlock);
};

}  // namespace tg
