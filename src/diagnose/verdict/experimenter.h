// Repeats experiments until chance is ruled out, and writes their outcomes into a conclusion.
//
// A fault may show in only some processes, so a condition counts as right only after enough fresh
// ones that the fault's own rate would next to never miss them all.
#pragma once

#include <functional>

#include "diagnose/trial/lab.h"
#include "diagnose/verdict/verdict.h"

namespace tg::diagnose {

using Experiments = std::vector<Experiment*>;

class Experimenter {
 public:
  using Settled = std::function<bool(const Experiment&)>;

  // Past `seconds` each remaining experiment gets a single process.
  Experimenter(Lab& lab, double seconds, Conclusion& conclusion);

  void learn_rate_from(const Experiment& failing);
  // In which a condition must be right, at that rate.
  int64_t visits_needed() const { return visits_needed_; }

  // When the time of so many experiments will be up, if they start now.
  double end_of(int experiments) const;

  // The subject's own setup, but for its threads.
  Setup with_threads(int threads) const;

  // It stays in its place in the conclusion.
  Experiment& add(std::string name, const Step& step);

  // Takes them in one fresh process after another, until each is settled or its time is up.
  void pursue(const Setup& setup, Experiments open, const Settled& settled);
  // Until each has failed, or has been right often enough.
  void settle(const Setup& setup, const Experiments& experiments);
  // Adds one, settles it and records it.
  const Experiment& attempt(std::string name, const Setup& setup, const Step& step);

  void note(std::string line) { conclusion_.evidence.push_back(std::move(line)); }
  void doubt(std::string line) { conclusion_.unproven.push_back(std::move(line)); }
  // Notes its outcome, and doubts one that had too little time.
  void record(const Experiment& experiment);
  // Only if `tried` was clean, which it returns.
  bool offer(const Experiment& tried, Workaround workaround);

 private:
  Lab& lab_;
  Conclusion& conclusion_;
  double slice_;  // For one experiment.
  double deadline_;
  int64_t visits_needed_ = 0;
};

// "right in 8 trials in 4 processes", how often it failed, or why it was not tried.
std::string outcome_text(const Experiment& experiment);

}  // namespace tg::diagnose
