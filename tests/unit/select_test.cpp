#include <thread>

#include "bench/case.h"
#include "core/error_model.h"
#include "select/choose.h"
#include "select/router.h"
#include "select/vendor_model.h"
#include "support/trial.h"

namespace tg::testing {
namespace {

Problem skinny(int64_t m) { return bench::Case{.m = m, .n = 4, .k = 8}.problem(Memory::host); }

TEST(Router, KeepsItsAnswersAcrossThreadsAndGoesOnWhenFull) {
  if (!may_beat_vendor(skinny(1), {})) GTEST_SKIP() << "no vector kernels";
  Tuning tuning({.tuning = "off"});
  const auto router = std::make_unique<Router>(Limits{.threads = 1}, tuning);
  std::array<std::vector<const Plan*>, 3> answers;
  std::vector<std::jthread> threads;
  threads.reserve(answers.size());
  for (auto& own : answers) {
    threads.emplace_back([&] {
      for (int m = 1; m <= 1000; ++m) own.push_back(router->route({skinny(m)}).plan.get());
    });
  }
  threads.clear();
  EXPECT_TRUE(answers[0] == answers[1] && answers[0] == answers[2]);
  for (int m = 1001; m <= 10000; ++m) ASSERT_TRUE(router->route({skinny(m)}).plan);
  EXPECT_EQ(router->route({skinny(7)}).plan.get(), answers[0][6]);
  EXPECT_FALSE(
      router->route({bench::Case{.m = 512, .n = 512, .k = 512}.problem(Memory::host)}).plan);
}

TEST(Choose, ChecksMakeAnAlignedProductWorthTaking) {
  const auto bf16 = [](int64_t m) {
    return bench::Case{.m = m, .n = 8192, .k = 768, .type = Type::bf16}.problem(Memory::device);
  };
  EXPECT_TRUE(may_beat_vendor(bf16(50257), {}));
  EXPECT_FALSE(may_beat_vendor(bf16(50304), {}));
  EXPECT_TRUE(may_beat_vendor(bf16(50304), {.checked = true}));
}

// The GPU exists only on paper, which is enough to choose for it.
class Rules : public ::testing::Test {
 protected:
  static Choice for_intercepted(int64_t m, const Limits& given) {
    const Problem problem =
        bench::Case{.m = m, .n = 8192, .k = 768, .type = Type::bf16}.problem(Memory::device);
    return must(choose_by_rules({.problem = problem, .limits = given, .can_forward = true}));
  }

  std::unique_ptr<const Device> hopper = Device::for_planning(
      {.name = "H200", .sm_count = 132, .bytes_per_ns = 4800, .has = {.warpgroup_mma = true}});
  std::unique_ptr<const Device> older = Device::for_planning({.name = "A100", .sm_count = 108});
  Limits limits{.gpu = hopper.get(), .workspace_bytes = 64 * kMiB};
};

TEST_F(Rules, TheProgramsLibraryKeepsACallUnlessARuleGivesAReason) {
  EXPECT_EQ(for_intercepted(50304, limits).backend_name(), Choice::kLibraryName);
  EXPECT_EQ(for_intercepted(50257, limits).why, "cuBLAS is slow on misaligned matrices");
  limits.checked = true;
  EXPECT_EQ(for_intercepted(50304, limits).why, "its fused checks save reading D again");
}

TEST_F(Rules, TheApiSplitsF32OnlyWhereThatWins) {
  limits.disabled = "cublaslt,cublas";  // They need a real GPU even to plan.
  const auto is_split = [&](int64_t m, Compute compute) {
    Problem problem = bench::Case{.m = m, .n = 4096, .k = 4096}.problem(Memory::device);
    problem.compute = compute;
    problem.bias = per_column(Type::f32);
    return must(choose(problem, limits, "")).backend_name() == "hopper";
  };
  EXPECT_TRUE(is_split(4096, Compute::f32));
  EXPECT_FALSE(is_split(4096, Compute::tf32));
  EXPECT_FALSE(is_split(8, Compute::f32));
}

TEST_F(Rules, AnEarlierRuleOutranksALaterOne) {
  limits.hint.sms = 116;
  EXPECT_EQ(for_intercepted(50257, limits).why, "it plans for 116 SMs");
  limits.preferred = "hopper";
  EXPECT_EQ(for_intercepted(50257, limits).why, "it is the preferred backend");
}

TEST_F(Rules, ABackendThatIsDisabledOrLacksItsCapabilityIsFilteredOut) {
  EXPECT_TRUE(can_route_on(hopper->properties()));
  EXPECT_FALSE(can_route_on(older->properties()));
  EXPECT_FALSE(for_intercepted(50257, {.gpu = older.get()}).plan);
  limits.disabled = "hopper";
  EXPECT_FALSE(for_intercepted(50257, limits).plan);
}

TEST_F(Rules, TheErrorModelFollowsThePlanAndNotOnlyTheCaller) {
  Problem problem =
      bench::Case{.m = 256, .n = 256, .k = 4096, .type = Type::bf16}.problem(Memory::device);
  problem.narrow_reduction = true;
  const auto plan = must(choose(problem, limits, "hopper")).plan;
  const ExactElement exact{.value = {10}, .products = 1000, .scale = 1, .peak = 50};
  EXPECT_TRUE(ErrorModel(problem).accepts(exact, {13}));
  EXPECT_FALSE(ErrorModel(problem, plan->arithmetic(problem)).accepts(exact, {13}));
}

}  // namespace
}  // namespace tg::testing
