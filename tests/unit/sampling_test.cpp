// Tests the bookkeeping around the checks: which calls are checked, whether an overflow recovers,
// the history of calls, and the memory that streams share.
#include <algorithm>

#include "bench/case.h"
#include "check/episodes.h"
#include "check/gpu/memory.h"
#include "check/sampling_policy.h"
#include "record/history.h"
#include "support/trial.h"

namespace tg::testing {
namespace {

using Outcome = Episodes::Outcome;

Operation product_of(int64_t m, Type type = Type::f16, int64_t tokens = 8) {
  return Gemm{bench::Case{.m = m, .n = tokens, .k = 8, .type = type}.problem(Memory::host)};
}

int64_t now = 0;
int64_t fake_clock() { return now; }

TEST(Budget, GivesNodesToFewShortCallsAndToTheSameOnesInEveryCapture) {
  NodePicker picker;
  const auto picked = [&](uint64_t capture, double call_ns) {
    std::vector<int> calls;
    for (int call = 0; call < 1000; ++call) {
      if (picker.picks(capture, product_of(1 + call % 3).key(), call_ns, 10'000))
        calls.push_back(call);
    }
    return calls;
  };
  const std::vector<int> first = picked(1, 20'000);
  EXPECT_EQ(first.size(), 25U);
  EXPECT_EQ(first[2], 2);
  EXPECT_EQ(picked(2, 20'000), first);
  EXPECT_EQ(picked(3, 1e6).size(), 1000U);
}

TEST(Budget, HoldsItsShareWhateverTheCallsCost) {
  for (const int64_t call_ns : {200, 20'000, 5'000'000}) {
    const auto budget = std::make_unique<Budget>(10'000, 1, fake_clock);
    const int64_t start = now;
    int64_t spent = 0;
    std::array<int, 3> checks{};
    for (uint64_t number = 1; number <= 200'000; ++number) {
      const auto which = static_cast<int64_t>(number % 3);
      now += call_ns;
      const bool admitted = budget->admits(number, product_of(1 + which).key());
      ASSERT_TRUE(admitted || number > 6);
      if (!admitted) continue;
      const int64_t cost = call_ns * (1 + which) / 4;
      now += cost;
      spent += cost;
      ++checks[which];
      budget->spend(cost);
    }
    EXPECT_NEAR(static_cast<double>(spent) / static_cast<double>(now - start), 0.01, 0.0005);
    EXPECT_LT(std::ranges::max(checks), 2 * std::ranges::min(checks));
  }
}

// A training step: a forward pass of 20 layers, and a backward one that is bad from some layer on.
Outcome step(Episodes& episodes, int bad_layers, int64_t tokens = 8) {
  Outcome outcome = Outcome::none;
  const auto take = [&](Outcome next) {
    outcome = next != Outcome::none && outcome != Outcome::lasting ? next : outcome;
  };
  for (int layer = 0; layer < 20; ++layer) take(episodes.clean(product_of(1, Type::f16, tokens)));
  for (int layer = 19; layer >= 0; --layer) {
    for (const int64_t m : {2, 3}) {
      const Operation p = product_of(m, Type::f16, tokens);
      take(layer < bad_layers ? episodes.bad(p, layer == bad_layers - 1) : episodes.clean(p));
    }
  }
  return outcome;
}

TEST(Episodes, ALossScalersOverflowsRecover) {
  Episodes episodes;
  for (int i = 0; i < 16; ++i) EXPECT_EQ(step(episodes, 20), Outcome::pending);
  EXPECT_EQ(step(episodes, 0), Outcome::recovered);
  for (int i = 0; i < 1000; ++i) {
    ASSERT_EQ(step(episodes, 1 + i % 20, 10 + i), Outcome::pending);
    ASSERT_EQ(step(episodes, 0, 9), Outcome::recovered);
  }
  EXPECT_EQ(episodes.bad(product_of(1), false), Outcome::none);
}

TEST(Episodes, OnlyAnOverflowInANarrowTypeMayRecover) {
  Episodes episodes;
  EXPECT_EQ(episodes.bad(product_of(1, Type::bf16), true), Outcome::none);
  EXPECT_EQ(episodes.bad(product_of(1), false), Outcome::none);
  EXPECT_EQ(episodes.bad(product_of(1), true), Outcome::pending);
  EXPECT_TRUE(episodes.unlikely_to_recover());
}

TEST(Episodes, ANanThatStaysIsLasting) {
  for (const bool partly_clean : {false, true}) {
    Episodes episodes;
    step(episodes, 0);
    int steps = 0;
    for (Outcome outcome = episodes.bad(product_of(2), true); outcome == Outcome::pending;
         ++steps) {
      for (int i = 0; i < 40 && partly_clean; ++i)
        EXPECT_EQ(episodes.clean(product_of(1)), Outcome::none);
      outcome = episodes.bad(product_of(2), false);
      ASSERT_TRUE(outcome != Outcome::none && steps < 400);
    }
    EXPECT_EQ(episodes.bad(product_of(2), false), Outcome::none);
  }
}

TEST(Episodes, ALoneNanRightAfterARecoveryIsLasting) {
  Episodes episodes;
  episodes.bad(product_of(1), true);
  EXPECT_EQ(episodes.clean(product_of(1)), Outcome::recovered);
  EXPECT_EQ(episodes.bad(product_of(1), false), Outcome::pending);
  EXPECT_TRUE(episodes.unlikely_to_recover());
  EXPECT_EQ(episodes.clean(product_of(1)), Outcome::lasting);
}

TEST(History, AVerdictMayComeLate) {
  History history(1);
  for (uint64_t number = 1; number <= 20'000; ++number)
    history.open(number,
                 {"sgemm",
                  "k",
                  {},
                  {.sizes = {1 + static_cast<int64_t>(number % 2)}, .batch = 1, .type = Type::f32}},
                 number % 10 == 0);
  history.close(19'000, {Coverage::verified, std::nullopt, {1, 2, 3}});
  history.close(19'990, {Coverage::verified});
  EXPECT_EQ(history.last_clean_before(19'500), 19'000U);
  EXPECT_EQ(history.last_selected_before(19'500), 19'490U);
  EXPECT_EQ(history.window(19'490, 19'495).at(0).calls, 3U);
  const std::vector<std::string> lines = split(history.csv(19'000), '\n');
  ASSERT_EQ(lines.size(), History::kWrittenOut + 2);
  EXPECT_EQ(lines[History::kWrittenOut], "1,19000,sgemm,1,0,0,1,NN,f32,clean,1,2,3");
}

TEST(CheckMemory, NoTwoStreamsEverShareAByte) {
  std::vector<char> bytes(1 << 20);
  CheckMemory memory;
  memory.assign(bytes.data(), 1 << 20);
  struct Held {
    CheckMemory::StreamKey stream;
    Range range;
    int region;
  };
  std::vector<Held> held;
  SeededRandom random(40);
  int granted = 0;
  for (int i = 0; i < 20'000; ++i) {
    const CheckMemory::StreamKey stream{static_cast<uint64_t>(random.between(1, 6)),
                                        random.one_in(500) ? 1U : 0U};
    const int64_t size = random.between(1, random.pick({5000, 300'000}));
    const CheckMemory::Lease lease = memory.lease(stream, size);
    if (lease.data != nullptr) {
      const Range range{lease.data - bytes.data(), lease.data - bytes.data() + size};
      ASSERT_TRUE(range.begin >= 0 && range.end <= 1 << 20 && range.begin % 256 == 0);
      for (const Held& other : held)
        ASSERT_TRUE(other.stream == stream || other.range.end <= range.begin ||
                    range.end <= other.range.begin);
      held.push_back({stream, range, lease.region});
      ++granted;
    }
    std::erase_if(held, [&](const Held& each) {
      const bool done = each.region >= 0 && random.one_in(4);
      if (done) memory.release(each.region);
      return done;
    });
  }
  EXPECT_GT(granted, 10'000);
}

TEST(CheckMemory, GraphsGiveTheirMemoryBackAndNeverShareIt) {
  constexpr int64_t kBytes = 1 << 20;
  std::vector<char> bytes(kBytes);
  CheckMemory memory;
  memory.assign(bytes.data(), kBytes);
  struct Held {
    std::shared_ptr<std::atomic<bool>> ended;
    Range range;
  };
  std::vector<Held> held;
  SeededRandom random(41);
  for (uint64_t capture = 1; capture < 2000; ++capture) {
    const auto ended = std::make_shared<std::atomic<bool>>(false);
    const int64_t size = random.between(1, 30'000);
    const char* data = memory.lease({1, capture}, size, GraphLifetime(ended)).data;
    ASSERT_NE(data, nullptr);
    const Range range{data - bytes.data(), data - bytes.data() + size};
    for (const Held& other : held)
      ASSERT_TRUE(other.range.end <= range.begin || range.end <= other.range.begin);
    held.push_back({ended, range});
    if (held.size() < 8) continue;
    const auto destroyed = held.begin() + random.between(0, 7);
    *destroyed->ended = true;
    held.erase(destroyed);
  }
  EXPECT_EQ(memory.lease({2, 0}, kBytes).data, nullptr);
  for (const Held& each : held) *each.ended = true;
  EXPECT_EQ(memory.lease({2, 0}, kBytes).data, bytes.data());
}

TEST(ReplaySampling, FollowsTheIntervalAndTheProbability) {
  constexpr int kReplays = 60'000;
  const ReplaySampling sampling{.rule = ReplaySampling::Rule::some,
                                .takes_first = true,
                                .scans_rest = true,
                                .number = 7,
                                .every = 3,
                                .probability = UINT32_MAX / 10};
  std::array<int, 3> counts{};
  for (uint32_t replay = 0; replay < kReplays; ++replay)
    ++counts[static_cast<size_t>(sampling.level(replay, true))];
  EXPECT_EQ(counts[static_cast<size_t>(CheckLevel::off)], kReplays * 2 / 3);
  EXPECT_NEAR(counts[static_cast<size_t>(CheckLevel::verify)], kReplays / 30.0, 200);
  EXPECT_EQ(sampling.level(2, false), CheckLevel::verify);
}

}  // namespace
}  // namespace tg::testing
