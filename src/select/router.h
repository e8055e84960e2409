// Remembers what --fast decided for each problem, on the host or in one CUDA context.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <mutex>

#include "select/preferences.h"
#include "select/tuning.h"

namespace tg {

class Router {
 public:
  struct Request {
    const Problem& problem;
    int sm_count_target = 0;
    const StandIn* native = nullptr;
    cuda::Stream stream = nullptr;
    Leaning leaning;
  };

  Router(const Limits& limits, Tuning& tuning) : limits_(limits), tuning_(tuning) {}

  // No plan leaves the call to the program's library. For a problem that it has kept, this takes no
  // lock and allocates nothing. The answer lasts until this thread's next question.
  const Candidate& route(const Request& request);
  Limits limits_for(int sm_count_target, const Leaning& leaning) const;

  // If it chose this plan, which gave a wrong result, it does not do so again.
  void bar(const Plan* plan);

 private:
  // A program with endless shapes has the rest decided anew, which takes microseconds.
  static constexpr size_t kMostKept = 4096;

  struct Decision {
    Problem problem;
    int sm_count_target = 0;
    Leaning leaning;
    Candidate choice;
    std::atomic<bool> barred = false;

    const Candidate& answer() const;
  };

  // The decision's place in the table, or else the empty one where it would go.
  std::atomic<const Decision*>& place_of(const Request& request, const Decision*& found);

  Limits limits_;
  Tuning& tuning_;
  std::array<std::atomic<const Decision*>, 2 * kMostKept> table_{};
  std::mutex deciding_;
  std::deque<Decision> kept_;
};

}  // namespace tg
