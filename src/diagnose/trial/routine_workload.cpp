// Runs a routine that is not a product, and judges it by the check that `truegemm run` uses.
#include <cmath>

#include "backends/program_library.h"
#include "check/host/routines/routine_check.h"
#include "diagnose/trial/gpu_routine_caller.h"
#include "diagnose/trial/routine_inputs.h"
#include "diagnose/trial/trial_workload.h"

namespace tg::diagnose {
namespace {

class RoutineWorkload final : public TrialWorkload {
 public:
  // With `on_gpu`, the caller only holds the arrays.
  RoutineWorkload(std::unique_ptr<RoutineCaller> caller, bool repairs,
                  std::unique_ptr<GpuRoutineCaller> on_gpu = nullptr)
      : caller_(std::move(caller)),
        on_gpu_(std::move(on_gpu)),
        operation_(caller_->call()),
        given_(caller_->memory().begin(), caller_->memory().end()),
        repairs_(repairs) {}

  Status reset() override {
    std::ranges::copy(given_, caller_->memory().begin());
    check_ = begin_check();
    if (repairs_) repairer_ = begin_check();
    return {};
  }

  Status run() override {
    if (on_gpu_) return on_gpu_->run();
    caller_->run();
    if (repairs_ && is_wrong(*repairer_->after({}).verdict)) repairer_->repair();
    return {};
  }

  std::string_view output() const override { return {caller_->memory().data(), given_.size()}; }

  Result<Assessment> assess() override {
    const Verdict verdict = *check_->after({}).verdict;
    // The inputs are regular, so the library has no reason to fail, or to change those it only
    // reads.
    if (!info(verdict.coverage).checked)
      return Assessment{.excess = INFINITY, .pattern = Pattern::residual};
    if (!verdict.fault || is_non_finite(verdict.fault->kind)) return Assessment();
    const Fault& fault = *verdict.fault;
    const double error = std::abs(fault.got - fault.expected);
    return Assessment{.excess = is_finite(error / fault.bound) ? error / fault.bound : INFINITY,
                      .largest_error = is_finite(error) ? error : 0,
                      .pattern = Pattern::residual};
  }

 private:
  std::unique_ptr<Check> begin_check() {
    std::unique_ptr<Check> check =
        create_routine_check({operation_, plan_, launch_, {.seed = ++seed_, .must_copy = true}});
    check->before(launch_);
    return check;
  }

  std::unique_ptr<RoutineCaller> caller_;
  std::unique_ptr<GpuRoutineCaller> on_gpu_;
  Operation operation_;
  std::vector<char> given_;
  bool repairs_;
  ProgramLibraryPlan plan_{[] { return Identity(); }};
  LaunchContext launch_;
  uint64_t seed_ = 0;
  std::unique_ptr<Check> check_, repairer_;
};

}  // namespace

WorkloadResult routine_workload(const blas::FoundLibrary& found, const Step& step,
                                const CapturedRoutine* captured, uint64_t seed) {
  Result<std::unique_ptr<RoutineCaller>> caller = RoutineCaller::of(found, step.routine_call());
  TG_TRY(caller);
  fill_inputs((*caller)->call(), captured, seed);
  return std::make_unique<RoutineWorkload>(std::move(*caller), step.repair);
}

WorkloadResult gpu_routine_workload(const std::string& chosen, const Step& step,
                                    const CapturedRoutine* captured, uint64_t seed) {
  const Symbol* const symbol = gpu_symbol_of(step);
  if (symbol == nullptr) return unsupported("{}", kLacksRoutine);
  const Result<Library> library = library_of(*symbol, chosen);
  TG_TRY(library);
  auto arrays = std::make_unique<RoutineCaller>(step.routine_call(), nullptr);
  fill_inputs(arrays->call(), captured, seed);
  if (step.routine == Routine::gemmt && captured == nullptr) make_result_symmetric(arrays->call());
  auto caller = GpuRoutineCaller::of(*library, *symbol, library->address_of(symbol->name), *arrays);
  TG_TRY(caller);
  return std::make_unique<RoutineWorkload>(std::move(arrays), false, std::move(*caller));
}

}  // namespace tg::diagnose
