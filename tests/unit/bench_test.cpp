#include "backends/reference/reference.h"
#include "bench/case.h"
#include "measure/workload.h"
#include "support/trial.h"

namespace tg::testing {
namespace {

TEST(Workload, RejectsAResultThatIsIncompleteOrShortOfATerm) {
  const Problem whole = bench::Case{.m = 30, .n = 20, .k = 500}.problem(Memory::host);
  const auto workload = must(measure::Workload::create(host(), whole));
  const auto check_result = [&](int64_t n, int64_t k) {
    Problem part = whole;
    part.n = n;
    part.k = k;
    const auto plan = must(reference::prepare(part, {}));
    return must(
        workload.check_result([&](const Operands& operands) { return plan->run(operands, {}); }));
  };
  EXPECT_EQ(check_result(20, 500), "");
  EXPECT_NE(check_result(19, 500), "");
  EXPECT_NE(check_result(20, 499), "");
}

TEST(Workload, WithACRejectsAResultThatLeavesItOut) {
  const Problem p = bench::Case{.m = 30, .n = 20, .k = 50}.problem(Memory::host);
  auto workload = must(measure::Workload::create(host(), p));
  must(workload.add_c());
  const auto plan = must(reference::prepare(p, {}));
  const auto check_result = [&](double beta) {
    return must(workload.check_result([&](Operands operands) {
      operands.beta = {beta};
      return plan->run(operands, {});
    }));
  };
  EXPECT_EQ(check_result(1), "");
  EXPECT_NE(check_result(0), "");
}

}  // namespace
}  // namespace tg::testing
