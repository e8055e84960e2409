// The work of one caller in a trial: a call that can be repeated, and whose output can be judged.
#pragma once

#include <functional>
#include <optional>

#include "backends/blas/find_library.h"
#include "diagnose/files/routine_capture.h"
#include "diagnose/judge/judge.h"
#include "diagnose/trial/trial.h"

namespace tg::diagnose {

class TrialWorkload {
 public:
  virtual ~TrialWorkload() = default;

  // Restores what the call overwrites.
  virtual Status reset() = 0;
  // Returns when the output is on the host.
  virtual Status run() = 0;
  virtual std::string_view output() const = 0;
  virtual Result<Assessment> assess() = 0;
};

using WorkloadResult = Result<std::unique_ptr<TrialWorkload>>;

// The operands against which outputs are judged. Libraries get only copies, and so cannot corrupt
// them. The Judge is costly, so it is created only when an output has not been seen before.
struct ExpectedProduct {
  TestProblem test_problem;
  std::optional<Judge> judge;
};

using MakePlan = std::function<Prepared(const Problem&, const Limits&)>;

// The workload runs on copies of `operands`, on the host or the current GPU. Their product must
// equal that of `expected`, which must outlive the workload.
WorkloadResult product_workload(const TestProblem& operands, ExpectedProduct& expected,
                                const MakePlan& make_plan, bool repair);

// The workload runs a routine that is not a product, on the inputs of `captured` if that is set.
WorkloadResult routine_workload(const blas::FoundLibrary& found, const Step& step,
                                const CapturedRoutine* captured, uint64_t seed);
// The same on the current GPU. `chosen` is as for library_of().
WorkloadResult gpu_routine_workload(const std::string& chosen, const Step& step,
                                    const CapturedRoutine* captured, uint64_t seed);

}  // namespace tg::diagnose
