// Random operands for a problem, and the judgement of a result on them.
#pragma once

#include "measure/machine.h"

namespace tg::measure {

class Workload {
 public:
  static Result<Workload> create(Machine& machine, const Problem& problem,
                                 std::span<const int32_t> group_ends = {});

  // From now on beta is 1 and C is in place, so that each launch adds to D.
  Status add_c();

  // Launches take the sets in turn, so that each finds its inputs out of the cache.
  const Operands& operands(int launch) const {
    return sets_.size() == 1 ? sets_[0] : sets_[launch % sets_.size()];
  }

  // Runs once on a poisoned D, or on a known C. All of D must be finite, and a sample must be
  // within the error model, element by element and in rms. Returns what is wrong, or nothing.
  Result<std::string> judge(const std::function<Status(const Operands&)>& run) const;

 private:
  Workload(Machine& machine, const Problem& problem) : machine_(&machine), problem_(problem) {}

  template <typename Pointer>
  Status provide(Pointer Operands::*field, const Operand& operand, int64_t rows, int64_t cols);

  Machine* machine_;
  Problem problem_;
  std::vector<Buffer> buffers_;
  std::vector<Operands> sets_;
  const void* first_c_ = nullptr;  // What D holds before a run that is judged.
};

}  // namespace tg::measure
