#include "intercept/preload/fork_delay.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>

namespace tg {
namespace {

std::atomic<int> forking = 0;
std::atomic<int> delaying = 0;
thread_local int depth __attribute__((tls_model("initial-exec"))) = 0;

// With a limit, since a thread that forks may hold the loader's lock, which the other waits for.
bool wait_for_none(const std::atomic<int>& threads) {
  constexpr int kPauseUs = 100;
  constexpr int kMostPauses = 20'000;
  for (int pause = 0; pause < kMostPauses; ++pause, usleep(kPauseUs)) {
    if (threads <= 0) return true;
  }
  return false;
}

void before_fork() {
  ++forking;
  wait_for_none(delaying);
}

[[gnu::constructor]] void hook_forks() {
  pthread_atfork(
      before_fork, [] { --forking; }, [] { forking = delaying = 0; });
}

}  // namespace

ForkDelay::ForkDelay() {
  if (depth++ > 0) return;
  for (bool patient = true; ++delaying, patient && forking > 0; patient = wait_for_none(forking))
    --delaying;
}

// A fork that has waited will not run the handlers of what was loaded meanwhile, so that must not
// start before the fork is over.
ForkDelay::~ForkDelay() {
  if (--depth > 0) return;
  --delaying;
  wait_for_none(forking);
}

}  // namespace tg
