// The parent's side of a trial.
#pragma once

#include <span>

#include "diagnose/trial/experiment.h"

namespace tg::diagnose {

class Lab {
 public:
  // A call that has not returned after `timeout` seconds, and one for each GFLOP, has hung.
  explicit Lab(double timeout) : timeout_(timeout) {}

  // Takes the steps in one fresh process, or in another after a crash. No step but the first starts
  // after `seconds`.
  Facts run(const Setup& setup, std::span<Experiment* const> experiments, double seconds);

  // Only loads the library.
  Facts inspect(const Setup& setup) { return run(setup, {}, 0); }

 private:
  class Listener;

  double timeout_;
  int processes_ = 0;
  // Judging costs more than a call, and most outputs come again.
  std::map<uint64_t, Assessment> judged_;
  std::vector<uint64_t> right_;
};

// The cores that this process may use.
std::vector<int> usable_cores();

// 1, 2, 4 and so on, and all the cores. It goes to 4 on any machine: a race needs threads, not
// cores.
std::vector<int> thread_counts(int cores);

}  // namespace tg::diagnose
