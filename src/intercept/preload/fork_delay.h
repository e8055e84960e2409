// Delays other threads' forks while it lives. The child of a fork that cuts into dlopen has a
// broken loader and half a library, and dies at its first call.
#pragma once

namespace tg {

class ForkDelay {
 public:
  ForkDelay();
  ~ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
};

}  // namespace tg
