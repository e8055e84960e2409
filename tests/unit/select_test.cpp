#include <thread>

#include "bench/case.h"
#include "select/choose.h"
#include "select/router.h"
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

}  // namespace
}  // namespace tg::testing
