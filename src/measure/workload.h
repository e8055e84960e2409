// Random operands for a problem, and the judgement of a result on them.
#pragma once

#include "measure/machine.h"

namespace tg::measure {

class Workload {
 public:
  static Result<Workload> create(Machine& machine, const Problem& problem,
                                 std::span<const int32_t> group_ends = {});

  // Launches take the sets in turn, so that each finds its inputs out of the cache.
  const Operands& operands(int launch) const {
    return sets_.size() == 1 ? sets_[0] : sets_[launch % sets_.size()];
  }

  // Runs once on a poisoned D. All of it must be written, and a sample must be within the error
  // model, element by element and in rms. Returns what is wrong, or nothing.
  Result<std::string> judge(const std::function<Status(const Operands&)>& run) const;

 private:
  Workload(Machine& machine, const Problem& problem) : machine_(&machine), problem_(problem) {}

  Machine* machine_;
  Problem problem_;
  std::vector<Buffer> buffers_;
  std::vector<Operands> sets_;
};

}  // namespace tg::measure
