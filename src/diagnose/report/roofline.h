// What this machine's CPU and GPU reach at best: measured once, and kept in a file.
#pragma once

#include <map>
#include <memory>

#include "measure/machine.h"
#include "record/profile.h"

namespace tg::diagnose {

class Roofline {
 public:
  // With `may_measure` false it has only what the file kept. An empty path keeps nothing.
  Roofline(std::string path, bool may_measure);

  // For the problem's device and type, in this compute mode.
  Result<Roof> roof(const ProfiledProblem& problem, Compute compute);

 private:
  // Of operations for a type, or else of bytes.
  Result<double> rate(const ProfiledProblem& problem, Type type, Compute compute);
  Result<measure::Machine*> machine_for(const ProfiledProblem& problem);

  std::string path_;
  bool may_measure_;
  std::map<std::string, Result<double>> rates_;
  std::map<bool, Result<std::unique_ptr<measure::Machine>>> machines_;
};

}  // namespace tg::diagnose
