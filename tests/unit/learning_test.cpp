#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <set>
#include <thread>

#include "backends/blas/find_library.h"
#include "core/random.h"
#include "platform/file.h"
#include "platform/library_threads.h"
#include "platform/process.h"
#include "platform/threads.h"
#include "record/counts.h"
#include "record/report.h"
#include "select/calibration.h"
#include "select/contest.h"
#include "select/learned_file.h"
#include "support/trial.h"

namespace tg::testing {
namespace {

// The totals of a simulated program, in which `ns_of` gives the time of each call.
struct Simulated {
  double ns = 0;
  int own_calls = 0;
  int64_t saved_ns = 0;
  uint64_t compared_calls = 0;
};

Simulated simulate(Contest& contest, int calls, const std::function<double(bool, int)>& ns_of) {
  Simulated all;
  for (int call = 0; call < calls; ++call) {
    const Contestant next = contest.next();
    const double ns = ns_of(next == Contestant::own, call);
    const Saving saving = contest.record({next, ns, 100}).saving;
    all.ns += ns;
    all.own_calls += next == Contestant::own ? 1 : 0;
    all.saved_ns += saving.ns;
    all.compared_calls += saving.calls;
  }
  return all;
}

TEST(Contest, TheFasterOneGetsNearlyAllCallsAndTheSavingIsWhatItSaved) {
  for (const Contestant first : {Contestant::library, Contestant::own}) {
    for (const double own_ns : {20.0, 700.0, 900.0, 1100.0, 1400.0, 30'000.0}) {
      Contest contest({.leader = first});
      const Simulated run =
          simulate(contest, 20'000, [&](bool own, int) { return own ? own_ns : 1000; });
      EXPECT_LT(run.ns, 1.04 * 20'000 * std::min(own_ns, 1000.0)) << own_ns;
      EXPECT_NEAR(run.saved_ns, 20'000 * 1000.0 - run.ns, 20'000) << own_ns;
      EXPECT_EQ(run.compared_calls, run.own_calls);
    }
  }
}

TEST(Contest, TheLibraryWinsATieAndKeepsTheFirstCalls) {
  Contest contest({});
  const auto ns_of = [](bool own, int) { return own ? 990 : 1000; };
  EXPECT_EQ(simulate(contest, 4, ns_of).own_calls, 0);
  EXPECT_EQ(simulate(contest, 40, ns_of).own_calls, 7);
  EXPECT_EQ(contest.next(), Contestant::library);
}

TEST(Contest, OneLongCallIsWarmUpEnough) {
  for (const bool trusted : {false, true}) {
    Contest contest({.trusted = trusted});
    contest.record({contest.next(), 2e7, 1e9});
    EXPECT_EQ(contest.next(), trusted ? Contestant::library : Contestant::own);
  }
}

TEST(Contest, NeitherALoopOfUnequalCallsNorAnInterruptionDecidesIt) {
  for (const int phase : {0, 1}) {
    Contest contest({});
    simulate(contest, 20, [&](bool own, int call) {
      return (own ? 750 : 1000) * (call % 2 == phase ? 1.2 : 1) * (call == 6 + phase ? 50 : 1);
    });
    EXPECT_EQ(contest.next(), Contestant::own);
  }
}

TEST(Contest, AnInterruptionIsNotCountedAsASaving) {
  Contest contest({});
  const Simulated run = simulate(contest, 100, [](bool own, int call) {
    return (own ? 100 : 1000) + (call == 50 ? 1'000'000 : 0);
  });
  EXPECT_NEAR(run.saved_ns, 900 * run.own_calls, 900);
}

TEST(Contest, AnInterruptionInAShortRoundMovesTheSavingLittle) {
  for (const int interrupted : {4, 5, 6, 7}) {
    Contest contest({});
    const Simulated run = simulate(contest, 100, [&](bool own, int call) {
      return (own ? 100 : 1000) + (call == interrupted ? 1'000'000 : 0);
    });
    EXPECT_NEAR(run.saved_ns, 900 * run.own_calls, 260 * run.own_calls) << interrupted;
  }
}

TEST(Contest, FrequentDelaysOfBothContestantsAreNotCountedAsASaving) {
  std::vector<double> shares;
  for (uint64_t seed = 0; seed < 21; ++seed) {
    Contest contest({});
    const Simulated run = simulate(contest, 600, [&](bool own, int call) {
      return (own ? 300 : 420) + (random_bits(seed, call) % 3 == 0 ? 450 : 0);
    });
    shares.push_back(static_cast<double>(run.saved_ns) / (120.0 * run.own_calls));
  }
  std::ranges::sort(shares);
  EXPECT_NEAR(shares[shares.size() / 2], 1, 0.1);
}

TEST(Contest, OurSlowStartAfterALibraryCallLowersNeitherThisSavingNorTheNextRunsSaving) {
  bool was_own = false;
  const auto ns_of = [&](bool own, int) {
    const bool is_warm = std::exchange(was_own, own);
    return own ? (is_warm ? 300 : 600) : 6000;
  };
  Contest first({});
  const Simulated run = simulate(first, 100, ns_of);
  EXPECT_NEAR(run.saved_ns, 600'000 - run.ns, 0.06 * 600'000);
  Contest second({Contestant::own, first.measured_speedup(), SavingBasis::kept, 0, true});
  const Simulated rerun = simulate(second, 100, ns_of);
  EXPECT_NEAR(rerun.saved_ns, 600'000 - rerun.ns, 0.06 * 600'000);
}

TEST(Contest, ARoundThatOneLuckyCallEndedIsOutweighedByTheNext) {
  Contest contest({});
  const auto ns_of = [](bool own, int call) { return own ? (call == 4 ? 500 : 850) : 1000; };
  const Simulated run = simulate(contest, 300, ns_of);
  EXPECT_EQ(run.own_calls, 300 - 4 - 2 - 15);
  EXPECT_NEAR(run.saved_ns, 150 * run.own_calls, 150);
}

TEST(Contest, DelaysAreNotMultipliedByAKeptSpeedup) {
  Contest contest({Contestant::own, 3, SavingBasis::kept, 0, true});
  const Simulated run =
      simulate(contest, 100, [](bool, int call) { return call % 3 == 1 ? 140 : 100; });
  EXPECT_NEAR(run.saved_ns, 100 * 200, 100);
}

TEST(Contest, AKeptResultLeadsFromTheFirstCallUntilItProvesWrong) {
  Contest contest({Contestant::own, 1.3, SavingBasis::kept, 0, true});
  const Saving first = contest.record({contest.next(), 1000, 100}).saving;
  EXPECT_EQ(std::tuple(first.basis, first.ns, first.calls), std::tuple(SavingBasis::kept, 300, 1U));
  simulate(contest, 150, [](bool own, int) { return own ? 1000 : 800; });
  EXPECT_EQ(contest.next(), Contestant::library);
  EXPECT_DOUBLE_EQ(contest.measured_speedup(), 0.8);
}

TEST(Contest, ALibraryThatACalibrationFoundSlowGetsNoCallOfAShortRun) {
  Contest contest({Contestant::own, 30, SavingBasis::calibrated, 250, true});
  const Simulated run = simulate(contest, 1000, [](bool own, int) { return own ? 1000 : 25'000; });
  EXPECT_EQ(std::pair(run.own_calls, run.saved_ns), std::pair(1000, int64_t{24'000'000}));
}

TEST(Contest, TheShortPathGoesOnFromWhatThePipelineFound) {
  const auto ns_of = [](bool own, int) { return own ? 100 : 1000; };
  Contest pipeline({});
  simulate(pipeline, 20, ns_of);
  Contest alike({});
  alike.start_from(pipeline, true);
  const Simulated run = simulate(alike, 100, ns_of);
  EXPECT_EQ(std::pair(run.own_calls, run.saved_ns), std::pair(100, int64_t{90'000}));
  Contest unlike({});
  unlike.start_from(pipeline, false);
  EXPECT_EQ(unlike.next(), Contestant::own);
  EXPECT_EQ(simulate(unlike, 100, ns_of).own_calls, 98);
}

// Returns the settled time of these passes, and how many of them were run.
std::pair<double, size_t> settled(const std::vector<double>& passes, int64_t most_runs = 100) {
  size_t runs = 0;
  const double time = settled_time([&] { return passes.at(runs++); }, 60, most_runs);
  return {time, runs};
}

TEST(Calibration, TimesColumnsUntilTheCacheHasTakenInWhatItCan) {
  const std::vector<double> slowly{139, 131, 131, 142, 137, 131, 124, 110, 96, 91, 79, 68};
  EXPECT_EQ(settled(slowly), std::pair(68.0, slowly.size()));
  EXPECT_EQ(settled(slowly, 8), std::pair(110.0, size_t{8}));
  EXPECT_EQ(settled({113, 81, 64}), std::pair(64.0, size_t{3}));
  EXPECT_EQ(settled({58, 41}), std::pair(41.0, size_t{2}));
  EXPECT_EQ(settled({127, 126, 131, 128, 125, 127}), std::pair(125.0, size_t{6}));
}

TEST(Calibration, TimesColumnsOnlyForAFarSlowerLibraryAndAnInputBeyondTheCorner) {
  const auto bytes = [](double speedup, int64_t m, int64_t n, int64_t k) {
    const Operand d = matrix(Type::f64, m, false);
    return Calibration{speedup, 1}.bytes_read_for_each_column(
        {.m = m, .n = n, .k = k, .a = d, .b = matrix(Type::f64, k, false), .c = d, .d = d});
  };
  EXPECT_EQ(bytes(20, 3000, 1000, 2000), 48'000'000);
  EXPECT_EQ(bytes(4, 3000, 1000, 2000), 0);
  EXPECT_EQ(bytes(20, 3000, 100, 2000), 0);
  EXPECT_EQ(bytes(20, 50, 100'000, 50), 0);
}

TEST(Calibration, BelievesAFastColumnAlwaysAndASlowOneOnlyOfAnUnblockedLibrary) {
  const Calibration maybe_blocked{6, 1};
  const Calibration unblocked{20, 1};
  EXPECT_EQ(maybe_blocked.ns_per_flop_given(0.6), 0.6);
  EXPECT_EQ(unblocked.ns_per_flop_given(0.6), 0.6);
  EXPECT_EQ(maybe_blocked.ns_per_flop_given(2), 1);
  EXPECT_EQ(unblocked.ns_per_flop_given(2), 2);
  EXPECT_EQ(unblocked.ns_per_flop_given(0), 1);
}

TEST(Summary, NamesALossAsSuchAndLeavesOutANegligiblePartOfTheSaving) {
  const auto ending = [](int64_t calibrated_ns) {
    const std::string all = summary_text({.totals = {
                                              {"calls", 9},
                                              {"routed", 9},
                                              {"compared_calls", 9},
                                              {"fast_run_ns", 1'000'000'000},
                                              {"saved_ns_timed", 400'000'000},
                                              {"saved_ns_calibrated", calibrated_ns},
                                          }});
    return all.substr(all.rfind('\n') + 1);
  };
  EXPECT_EQ(ending(-290'000), "  0.4 s from timing some of the program's calls in its own library");
  EXPECT_EQ(ending(-29'000'000),
            "  29 ms spent on timing the program's library on a part of a call");
}

class Learned : public ::testing::Test {
 protected:
  ~Learned() override { std::filesystem::remove_all(folder); }

  std::string folder = text("{}learned-{}", ::testing::TempDir(), getpid());
  std::string path = learned_path(folder + "/tuning.csv");
};

TEST_F(Learned, Format1OpensWhole) {
  const LearnedResults results = read_learned(std::filesystem::path(__FILE__).parent_path() /
                                              "../fixtures/learned-format-1.csv");
  EXPECT_EQ(results.size(), 3U);
  EXPECT_EQ(results.at("1,0.1.0,Intel(R) Xeon(R) Processor @ 2.60GHz,2,OpenBLAS 0.3.31.188.0 "
                       "(SkylakeX),dgemm,f64:N f64:N f64:N in f64,4,4,4,1,cpu:-1,unchecked"),
            2.343);
}

TEST_F(Learned, AFileCutShortAnywhereGivesNoWrongResult) {
  const LearnedResults written{{"1,a", 0.75}, {"1,b", 12.5}};
  must(add_learned(path, written));
  const std::string whole = must(read_file(path, kMiB));
  for (size_t kept = 0; kept < whole.size(); ++kept) {
    must(replace_file(path, whole.substr(0, kept)));
    for (const auto& [key, speedup] : read_learned(path)) ASSERT_EQ(speedup, written.at(key));
    must(add_learned(path, written));
    ASSERT_EQ(read_learned(path), written);
  }
  must(replace_file(path, "a,nan\nb,inf\nc,0\nd,-2\ne,\nf,1e300\ng,2x\n"));
  EXPECT_EQ(read_learned(path), LearnedResults());
}

TEST_F(Learned, WritersAtOnceLeaveAWholeFileOfBoundedSize) {
  for (int process = 0; process < 4; ++process) {
    if (fork() != 0) continue;
    LearnedResults own;
    for (int i = 0; i < 3000; ++i) own[text("1,{},{}", process, i)] = 2;
    _exit(add_learned(path, own).ok() ? 0 : 1);
  }
  for (int status = 0; wait(&status) > 0;) EXPECT_EQ(status, 0);
  EXPECT_GE(read_learned(path).size(), 3000U);
  LearnedResults newest;
  for (int i = 0; i < 3000; ++i) newest[text("1,newest,{}", i)] = 3;
  must(add_learned(path, newest));
  const LearnedResults all = read_learned(path);
  EXPECT_EQ(all.size(), 4096U);
  EXPECT_TRUE(std::ranges::includes(all, newest));
}

TEST_F(Learned, APipeIsNeitherWaitedForNorReplaced) {
  std::filesystem::create_directories(folder);
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  EXPECT_TRUE(read_learned(path).empty());
  EXPECT_FALSE(add_learned(path, {{"1,a", 2}}).ok());
  EXPECT_TRUE(std::filesystem::is_fifo(path));
  EXPECT_EQ(learned_path("/dev/null"), "");
}

TEST(Counts, StayExactWhenASecondThreadJoinsTheFirst) {
  for (int trial = 0; trial < 10; ++trial) {
    Counts counts;
    std::atomic<bool> done = false;
    const std::jthread second([&] {
      for (int i = 0; i < 20'000; ++i) counts.add(Counter::calls);
      done = true;
    });
    uint64_t own = 0;
    for (; !done; ++own) counts.add_call_without_checks(true);
    ASSERT_EQ(counts.get(Counter::calls), own + 20'000);
    ASSERT_EQ(counts.get(Counter::routed), own);
  }
}

TEST(LibraryThreads, RunOurWorkAndPassOnItsFlags) {
  const Result<blas::FoundLibrary> found = blas::find_library(blas::Vendor::openblas, "");
  if (!found.ok()) GTEST_SKIP() << found.status().message();
  if (found->library.address_of("gotoblas_pthread") == nullptr) GTEST_SKIP() << "it has no pool";
  static const LibraryThreads threads(found->library, "openblas_get_num_threads");
  const int before = threads.count();
  blas::set_threads(found->library, found->spelling, 2);
  std::mutex mutex;
  std::set<std::string> helpers;
  const auto work = [&, caller = pthread_self()] {
    if (pthread_self() == caller) return;
    std::array<char, 16> name{};
    pthread_getname_np(pthread_self(), name.data(), name.size());
    add_float_flags(FE_DIVBYZERO);
    const std::lock_guard lock(mutex);
    helpers.insert(name.data());
  };
  take_float_flags();
  {
    const LibraryThreads::Loan loan(&threads);
    ThreadPool::get().run(2, work);
  }
  EXPECT_NE(take_float_flags() & FE_DIVBYZERO, 0);
  EXPECT_EQ(helpers.size(), 1U);
  EXPECT_FALSE(helpers.contains("truegemm-cpu"));
  EXPECT_FALSE(threads.run(
      3, [](const void*) { ADD_FAILURE(); }, nullptr));
  blas::set_threads(found->library, found->spelling, before);
}

}  // namespace
}  // namespace tg::testing
