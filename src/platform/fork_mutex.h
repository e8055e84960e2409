// A mutex that a fork waits for, so that a child never finds half done what it guards.
#pragma once

#include <pthread.h>

#include <mutex>

namespace tg {

// There is one for each `Guarded`. It is never destroyed, since a call may come from a destructor.
template <typename Guarded>
std::mutex& fork_mutex() {
  static std::mutex& mutex = *[] {
    const auto unlock = [] { fork_mutex<Guarded>().unlock(); };
    pthread_atfork([] { fork_mutex<Guarded>().lock(); }, unlock, unlock);
    return new std::mutex;
  }();
  return mutex;
}

}  // namespace tg
