#include "intercept/preload/fork_delay.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>

namespace tg {
namespace {

// The threads that are forking, or less than 0 those that delay it.
std::atomic<int> inside = 0;

// With a limit, since a thread that forks may hold the loader's lock, which the other waits for.
void join(int side) {
  constexpr int kPauseUs = 100;
  constexpr int kMostPauses = 20'000;
  for (int pause = 0; pause < kMostPauses; ++pause, usleep(kPauseUs)) {
    for (int seen = inside; seen * side >= 0;) {
      if (inside.compare_exchange_weak(seen, seen + side)) return;
    }
  }
  inside += side;
}

[[gnu::constructor]] void hook_forks() {
  pthread_atfork([] { join(1); }, [] { --inside; }, [] { inside = 0; });
}

}  // namespace

ForkDelay::ForkDelay() { join(-1); }
ForkDelay::~ForkDelay() { ++inside; }

}  // namespace tg
