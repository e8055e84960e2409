// What trials under one set of conditions have shown.
#pragma once

#include <cmath>
#include <set>

#include "diagnose/trial/trial.h"

namespace tg::diagnose {

struct Score {
  bool bad() const { return bad_trials > 0; }
  bool clean() const { return trials > 0 && bad_trials == 0; }
  void add(const Score& other);

  int64_t trials = 0;
  int64_t bad_trials = 0;  // With the crashes and the hangs.
  int64_t crashes = 0;
  int64_t hangs = 0;
  std::set<int> processes;
  std::set<int> bad_processes;
  std::set<uint64_t> outputs;
  Assessment worst;
  double largest_share = 0;  // Of wrong elements in one output.
  double largest_error = 0;
  double fastest = INFINITY;  // In seconds.
  std::string ending;         // Of a crash or a hang.
};

// "right in 96 trials in 6 processes", or how often it failed.
std::string to_text(const Score& score);

// How it failed.
std::string failure_text(const Score& score);

struct Experiment {
  bool bad() const { return subject.bad() || control.bad(); }
  bool clean() const { return subject.clean() && !control.bad(); }

  std::string name;
  Step step;
  int threads = 0;  // Of the process that takes it.
  Score subject;
  Score control;
  int visits = 0;  // A process may take the step more than once.
  int bad_visits = 0;
  double seconds = 0;   // Of the last visit.
  std::string skipped;  // Why it could not be tried.
};

// What a process says of the library that it loaded.
struct Facts {
  // Empty if it did not say.
  std::string operator[](const std::string& name) const {
    const auto found = named.find(name);
    return found != named.end() ? found->second : "";
  }

  // "OpenBLAS" of "OpenBLAS 0.3.21".
  std::string vendor() const { return split((*this)["library"] + " ", ' ')[0]; }

  std::map<std::string, std::string> named;
  std::vector<std::string> runtimes;  // Of OpenMP.
  std::string failure;                // If it could not be loaded.
};

// A library, and the process that it runs in.
struct Subject {
  Setup setup;
  Facts facts;
};

// "OpenBLAS 0.3.21", or "cuBLAS 13.0.2 on GPU 1".
std::string name_of(const Subject& subject);

// "sgemm 64x64x32", with its callers and its core.
std::string to_text(const Step& step);

}  // namespace tg::diagnose
