#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "bench/case.h"
#include "core/text_lines.h"
#include "platform/file.h"
#include "select/choose.h"
#include "select/router.h"
#include "support/trial.h"

namespace tg::testing {
namespace {

Problem square(int64_t side) {
  return bench::Case{.m = side, .n = side, .k = side}.problem(Memory::host);
}

// Runs the product `repeats` times, which makes it slow, and sums only the first `terms` terms,
// which makes it wrong if k is larger.
class SlowOrWrongPlan final : public Plan {
 public:
  SlowOrWrongPlan(Problem problem, int repeats, int64_t terms) : repeats_(repeats) {
    problem.k = terms;
    plan_ = must(choose(problem, {}, "cpu")).plan;
  }
  Status run(const Operands& operands, const LaunchContext& launch) const override {
    ++calls;
    for (int i = 0; i < repeats_; ++i) TG_TRY(plan_->run(operands, launch));
    return {};
  }
  Identity identity() const override { return {"slow or wrong", ""}; }

  mutable int calls = 0;

 private:
  int repeats_;
  std::shared_ptr<const Plan> plan_;
};

TEST(Tuner, AFastButWrongCandidateNeverWins) {
  const Problem problem = square(48);
  const auto slow = std::make_shared<SlowOrWrongPlan>(problem, 300, 48);
  const auto right = std::make_shared<SlowOrWrongPlan>(problem, 2, 48);
  const auto skips_a_term = std::make_shared<SlowOrWrongPlan>(problem, 1, 47);
  const auto writes_nothing = std::make_shared<SlowOrWrongPlan>(problem, 0, 48);
  const Tuned tuned =
      must(tune(host(), problem, {slow, skips_a_term, right, writes_nothing}, {1000, 40}));
  EXPECT_TRUE(tuned.winner == 0 || tuned.winner == 2);
  EXPECT_EQ(tuned.wrong.size(), 2U);
  EXPECT_LE(std::max(slow->calls, right->calls), 40);
  EXPECT_EQ(must(tune(host(), problem, {skips_a_term, slow}, {})).winner, 1U);
  EXPECT_FALSE(tune(host(), problem, {skips_a_term}, {}).ok());
}

class Saved : public ::testing::Test {
 protected:
  ~Saved() override { std::filesystem::remove_all(folder); }

  static TuningEntry entry(int64_t side, const char* backend = "cpu", int solution = 3) {
    return {TuningKey::of(square(side), {}), backend, solution, "truegemm cpu " TG_VERSION, 1, 2};
  }

  std::string folder = text("{}tuning-{}", ::testing::TempDir(), getpid());
  std::string path = folder + "/below/tuning.csv";
};

TEST_F(Saved, SixteenProcessesLoseNoEntry) {
  for (int process = 0; process < 16; ++process) {
    if (fork() != 0) continue;
    TuningFile file(path);
    bool saved = true;
    for (int i = 1; i <= 50; ++i) saved = file.add(entry(50 * process + i)).ok() && saved;
    _exit(saved ? 0 : 1);
  }
  for (int status = 0; wait(&status) > 0;) EXPECT_EQ(status, 0);
  const TuningFile file(path);
  EXPECT_TRUE(file.notes().empty());
  for (int side = 1; side <= 800; ++side)
    ASSERT_EQ(file.nearest(entry(side).key)->key, entry(side).key);
}

TEST_F(Saved, AWriteCutShortAnywhereLosesOnlyItself) {
  must(TuningFile(path).add(entry(10)));
  const size_t first_end = must(read_file(path, kMiB)).size();
  must(TuningFile(path).add(entry(100)));
  const std::string whole = must(read_file(path, kMiB));
  for (size_t kept = 0; kept + 1 < whole.size(); ++kept) {
    must(replace_file(path, whole.substr(0, kept)));
    must(TuningFile(path).add(entry(1000)));
    const TuningFile file(path);
    ASSERT_NE(file.nearest(entry(1000).key), nullptr) << kept;
    ASSERT_EQ(file.nearest(entry(10).key) != nullptr, kept + 1 >= first_end) << kept;
    ASSERT_EQ(file.nearest(entry(100).key), nullptr) << kept;
  }
}

TEST_F(Saved, AFileThatASpreadsheetSavedIsAddedToInItsOwnForm) {
  must(TuningFile(path).add(entry(10)));
  std::string saved = must(read_file(path, kMiB));
  std::ranges::replace(saved, ',', ';');
  saved.replace(saved.find(";1;2;best\n"), 10, ";1,5;2;best;a note");
  saved = "\xef\xbb\xbf" + saved.replace(saved.find('\n'), 1, ";comment\r\n");
  for (const std::string& contents : {saved, encoded_like("\xff\xfe", saved)}) {
    must(replace_file(path, contents));
    must(TuningFile(path).add(entry(100)));
    EXPECT_TRUE(must(read_file(path, kMiB)).starts_with(contents));
    const TuningFile file(path);
    EXPECT_TRUE(file.notes().empty());
    ASSERT_NE(file.nearest(entry(100).key), nullptr);
    ASSERT_NE(file.nearest(entry(10).key), nullptr);
    EXPECT_EQ(file.nearest(entry(10).key)->us, 1.5);
  }
}

TEST_F(Saved, Format1OpensWhole) {
  const TuningFile file(std::filesystem::path(__FILE__).parent_path() /
                        "../fixtures/tuning-format-1.csv");
  const TuningKey key{
      "AMD EPYC avx512 on 2 threads", "f32:T f32:N f32:N in f32 bias", {3072, 512, 768, 1}};
  EXPECT_TRUE(file.notes().empty());
  ASSERT_NE(file.nearest(key), nullptr);
  EXPECT_EQ(std::pair(file.nearest(key)->solution, file.nearest(key)->us), std::pair(1, 6709.0));
  EXPECT_TRUE(file.blocks(key, "blis", 0));
}

TEST_F(Saved, Format2OpensWhole) {
  const TuningFile file(std::filesystem::path(__FILE__).parent_path() /
                        "../fixtures/tuning-format-2.csv");
  EXPECT_TRUE(file.notes().empty());
  TuningKey key = TuningKey::of(bench::Case{.m = 110,
                                            .n = 110,
                                            .k = 90,
                                            .type = Type::c128,
                                            .triangle = Fill::lower,
                                            .hermitian = true}
                                    .problem(Memory::host),
                                {});
  key.device = "Intel(R) Xeon(R) Processor @ 2.60GHz avx512 on 1 thread";
  ASSERT_NE(file.nearest(key), nullptr);
  EXPECT_EQ(file.nearest(key)->backend, "cpu");
}

TEST_F(Saved, EveryKindIsReadBackAndAMistypedOneIsNamed) {
  TuningEntry fancy = entry(10);
  fancy.key.kind = "e4m3:T:misaligned e5m2:N bf16:N in f32 row-scales bias gelu";
  must(TuningFile(path).add(fancy));
  for (const TypeInfo& type : kTypes) {
    for (size_t compute = 0; compute < kComputeNames.size(); ++compute) {
      Problem problem = square(8);
      problem.a.type = static_cast<Type>(&type - kTypes.data());
      problem.compute = static_cast<Compute>(compute);
      must(TuningFile(path).add({TuningKey::of(problem, {}), "cpu", 0, "any"}));
    }
  }
  EXPECT_EQ(TuningFile(path).notes(), std::vector<std::string>());

  for (const char* kind : {"", "f32", "f32:N f32:N f32:X in f32", "f23:N f32:N f32:N in f32",
                           "f32:N f32:N f32:N in f23", "f32:N f32:N f32:N in f32 tanh"}) {
    std::filesystem::remove(path);
    fancy.key.kind = kind;
    must(TuningFile(path).add(fancy));
    EXPECT_EQ(
        TuningFile(path).notes(),
        std::vector{text("{}, line 2 is ignored: '{}' is not a kind of problem", path, kind)});
  }
}

TEST_F(Saved, AnotherFileIsLeftAlone) {
  std::filesystem::create_directories(folder + "/below");
  std::ofstream(path) << "Validator,PT_VERSION,2.11.0\n";
  EXPECT_FALSE(TuningFile(path).add(entry(10)).ok());
  EXPECT_EQ(must(read_file(path, kMiB)), "Validator,PT_VERSION,2.11.0\n");
}

TEST_F(Saved, AResultServesItsNeighboursUntilItIsBlocked) {
  must(TuningFile(path).add(entry(200)));
  TuningEntry stale = entry(400);
  stale.library = "truegemm cpu 0.0.1";
  must(TuningFile(path).add(stale));
  const auto routes = [&](int64_t side, int threads = 0, bool then_block = false) {
    Tuning tuning({.tuning_file = path});
    const auto router = std::make_unique<Router>(Limits{.threads = threads}, tuning);
    const Plan* plan = router->route({square(side)}).plan.get();
    if (then_block) router->block(plan);
    EXPECT_EQ(router->route({square(side)}).plan.get(), then_block ? nullptr : plan);
    return plan != nullptr;
  };
  EXPECT_TRUE(routes(200) && routes(220));
  EXPECT_FALSE(routes(300) || routes(400) || routes(200, 999));
  EXPECT_TRUE(routes(200, 0, true));
  EXPECT_FALSE(routes(200) || routes(220));
}

TEST(Tuner, ASlowCandidateGetsOnlyItsCheckAndOneTimedCall) {
  const Problem problem = square(48);
  const auto usual = std::make_shared<SlowOrWrongPlan>(problem, 400, 48);
  const auto other = std::make_shared<SlowOrWrongPlan>(problem, 300, 48);
  must(tune(host(), problem, {usual, other}, {0.001, 100}));
  // On the host, a timing makes one more call to warm up.
  EXPECT_EQ(std::pair(usual->calls, other->calls), std::pair(3, 3));
}

}  // namespace
}  // namespace tg::testing
