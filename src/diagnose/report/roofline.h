// The roofs of the roofline model: the peak arithmetic rate and memory bandwidth of this machine's
// CPU and GPU. Each rate is measured once, and cached in a file.
#pragma once

#include <map>
#include <memory>

#include "measure/machine.h"
#include "record/profile.h"

namespace tg::diagnose {

class Roofline {
 public:
  // If `may_measure` is false, only cached rates are available. An empty path disables the cache.
  Roofline(std::string path, bool may_measure);

  // Returns the roof for the problem's device and type, in this compute mode.
  Result<Roof> roof(const ProfiledProblem& problem, Compute compute);
  // Returns the predicted time of a plain f32 or complex64 product under --fast, if that would
  // split it for this machine's tensor cores.
  std::optional<double> split_ns(const ProfiledProblem& problem);

 private:
  // Returns operations per ns for `type`, or bytes per ns if it is Type::none.
  Result<double> rate(const ProfiledProblem& problem, Type type, Compute compute);
  Result<measure::Machine*> machine_for(const ProfiledProblem& problem);

  std::string path_;
  bool may_measure_;
  std::map<std::string, Result<double>> rates_;
  std::map<bool, Result<std::unique_ptr<measure::Machine>>> machines_;  // Keyed by on_gpu.
};

}  // namespace tg::diagnose
