// Tests the checks that remember the sums of weights, both call by call and in a graph.
#include <cmath>

#include "bench/case.h"
#include "gpu/verifying.h"
#include "measure/cotenant.h"
#include "measure/workload.h"

namespace tg::testing {
namespace {

class Weights : public Verifying {
 protected:
  static Spec any_layer(Random& random, int most_tokens) {
    Spec spec = any_real_spec(random);
    spec.m = round_up(random.between(256, 900), random.pick({1, 8, 8}));
    spec.n = random.pick({1, random.between(2, 128), random.between(2, most_tokens)});
    spec.batch = 1;
    spec.d.row_major = spec.in_place = false;
    spec.activation = Activation::none;
    // Only aligned columns and no C allow a short check.
    if (random.one_in(2)) {
      spec.k = round_up<int64_t>(spec.k, 16);
      spec.b = {spec.b.type};
      spec.d = {spec.d.type};
      spec.beta = 0;
      spec.device_scalars = false;
    }
    if (spec.bias.present()) spec.bias = per_row(spec.bias.type);
    return spec;
  }

  // Calls until the check has taken A for a constant.
  static void settle(const Gemm& gemm, const Plan& plan) {
    for (int call = 0; call < 70; ++call) EXPECT_TRUE(verify(gemm, plan).is_clean());
  }

  static Problem layer(int tokens, Type type = Type::bf16) {
    return bench::Case{.m = 4096, .n = tokens, .k = 1024, .trans_a = true, .type = type}.problem(
        Memory::device);
  }
};

TEST_F(Weights, ChangedWeightsRaiseNoAlarmAndFaultsAreCaughtInEveryLayout) {
  check_property({.seed = 41, .cases = thinned(150)}, [&](Random& random) {
    const bool in_graph = random.one_in(2);
    const Spec spec = any_layer(random, in_graph ? 128 : 700);
    Trial trial(machine(), spec);
    const Gemm& gemm = trial.gemm();
    const auto& [p, operands] = gemm;
    const Position at = any_position_in(random, spec);
    const measure::Buffer wrong = must(machine().allocate(16));
    put(matrix(p.d.type, 1, false), wrong.get(), {}, 40960);
    // Fused sums cannot see a store, so the wrong calls use a plan that has none.
    const auto unfused = must(choose(p, limits(), "general")).plan;
    // Fused sums also leave out the scales of the rows, and so would be remembered separately.
    const auto plan = spec.scale_a.row_stride != 0 ? unfused : any_plan(p, random);
    std::optional<Replayed> right_graph;
    std::optional<Replayed> wrong_graph;
    if (in_graph) {
      right_graph.emplace(gemm, *plan);
      wrong_graph.emplace(gemm, *unfused, address_of(p.d, operands.d, at), wrong.get());
    }
    const auto right_call = [&] { return in_graph ? (*right_graph)() : verify(gemm, *plan); };
    const auto wrong_call = [&] {
      if (in_graph) return (*wrong_graph)();
      return verify(gemm, *unfused, [&](const Plan& right, const LaunchContext& launch) {
        must(right.run(operands, launch));
        put(p.d, operands.d, at, 40960);
      });
    };
    SCOPED_TRACE(text("{}, in a graph: {}", plan->identity().details(), in_graph));
    for (int round = 0; round < 3; ++round) {
      bool remembers = false;
      for (int call = 0; call < 70 && !remembers; ++call) {
        const Outcome outcome = right_call();
        EXPECT_TRUE(outcome.is_clean());
        remembers = outcome.weights != WeightMode::read && call >= 3;
      }
      EXPECT_TRUE(remembers);
      for (int call = 0; call < 2; ++call) {
        const std::optional<Fault> fault = wrong_call().fault;
        ASSERT_TRUE(fault);
        EXPECT_EQ(std::tuple(fault->kind, fault->at.row, fault->at.col),
                  std::tuple(Kind::wrong_result, at.row, at.col));
      }
      for (int call = 0; call < 4; ++call) EXPECT_TRUE(right_call().is_clean());
      put(p.a, operands.a, {0, any_position_in(random, spec).row, spec.k - 1}, 16 << round);
    }
  });
}

// The product sees the true A, and everything else sees another. Only a check that reads A minds.
TEST_F(Weights, AreNotReadAgain) {
  for (const int tokens : {1, 32, 4096}) {
    const Problem p = layer(tokens);
    const auto workload = must(measure::Workload::create(machine(), p));
    const Gemm gemm{p, workload.operands(0)};
    const auto plan = must(choose(p, limits(), "hopper")).plan;
    const Position at{0, 77, 78};
    const double weight = get(p.a, gemm.operands.a, at);
    int unnoticed = 0;
    // A few calls renew the sums, and so do read A.
    for (int trial = 0; trial < 10; ++trial) {
      settle(gemm, *plan);
      put(p.a, gemm.operands.a, at, 1000);
      const bool passed = verify(gemm, *plan, [&](const Plan& own, const LaunchContext& launch) {
                            put(p.a, gemm.operands.a, at, weight);
                            must(own.run(gemm.operands, launch));
                            put(p.a, gemm.operands.a, at, 1000);
                          }).is_clean();
      unnoticed += passed ? 1 : 0;
      put(p.a, gemm.operands.a, at, weight);
    }
    EXPECT_GE(unnoticed, 8) << tokens << " tokens";
  }
}

TEST_F(Weights, ASmallFaultAfterHundredsOfCleanCallsIsCaughtEveryTime) {
  for (const auto& [type, size] : {std::pair(Type::bf16, 1.0), std::pair(Type::f32, 0.003)}) {
    const Problem p = layer(32, type);
    const auto workload = must(measure::Workload::create(machine(), p));
    const Gemm gemm{p, workload.operands(0)};
    const auto plan = must(choose(p, limits(), "general")).plan;
    const measure::Buffer wrong = must(machine().allocate(16));
    const Position at{0, 1234, 5};
    Replayed right_graph(gemm, *plan);
    Replayed wrong_graph(gemm, *plan, address_of(p.d, gemm.operands.d, at), wrong.get());
    for (int call = 0; call < thinned(700); ++call)
      ASSERT_TRUE(right_graph().is_clean() && verify(gemm, *plan).is_clean());
    const double value = get(p.d, gemm.operands.d, at) + size * std::sqrt(p.k);
    put(matrix(type, 1, false), wrong.get(), {}, value);
    const Runner spoil = [&](const Plan& right, const LaunchContext& launch) {
      must(right.run(gemm.operands, launch));
      put(p.d, gemm.operands.d, at, value);
    };
    for (int call = 0; call < thinned(100); ++call) {
      ASSERT_TRUE(wrong_graph().fault) << call;
      ASSERT_TRUE(verify(gemm, *plan, spoil).fault) << call;
    }
  }
}

// In a graph, `hopper` checks its accumulators at every replay, and its stores when it renews the
// sums.
TEST_F(Weights, AWrongStoreOfOurKernelIsCaughtWhenTheSumsAreRenewed) {
  const Problem p = layer(32);
  const auto workload = must(measure::Workload::create(machine(), p));
  const Gemm gemm{p, workload.operands(0)};
  const auto plan = must(choose(p, limits(), "hopper")).plan;
  const measure::Buffer wrong = must(machine().allocate(16));
  put(matrix(p.d.type, 1, false), wrong.get(), {}, 4096);
  const auto fresh = must(GpuCheckPool::create(*machine().gpu(), {}));
  Replayed graph(gemm, *plan, address_of(p.d, gemm.operands.d, {0, 9, 3}), wrong.get(), *fresh);
  const Outcome first = graph();
  EXPECT_TRUE(first.weights == WeightMode::tested_later && first.fault);
  int caught = 0;
  for (int replay = 0; replay < 4000; ++replay) caught += graph().fault ? 1 : 0;
  EXPECT_GE(caught, 2);
}

// Sums of zeros would agree with a library that leaves D zero.
TEST_F(Weights, ThatWereZerosDoNotExcuseAResultOfZeros) {
  const Problem p = layer(8);
  const auto workload = must(measure::Workload::create(machine(), p));
  const Gemm gemm{p, workload.operands(0)};
  const Device& gpu = *machine().gpu();
  const auto plan = must(choose(p, limits(), "general")).plan;
  void* const a = const_cast<void*>(gemm.operands.a);
  must(gpu.zero_now(a, 2 * p.m * p.k, "testing"));
  settle(gemm, *plan);
  must(gpu.fill_async(a, 0x3c, 2 * p.m * p.k, machine().stream(), "testing"));
  const Outcome outcome = verify(gemm, *plan, [](const Plan&, const LaunchContext&) {});
  EXPECT_EQ(outcome.weights, WeightMode::short_check);
  EXPECT_TRUE(outcome.fault);
}

TEST_F(Weights, ANanIsTracedToItsOperand) {
  const Problem p = layer(8);
  const auto workload = must(measure::Workload::create(machine(), p));
  const Gemm gemm{p, workload.operands(0)};
  const auto plan = must(choose(p, limits(), "hopper")).plan;
  Replayed graph(gemm, *plan);
  for (const auto& [origin, operand, data] :
       {std::tuple(Origin::a, p.a, gemm.operands.a), std::tuple(Origin::b, p.b, gemm.operands.b)}) {
    settle(gemm, *plan);
    EXPECT_FALSE(graph().fault);
    put(operand, data, {0, 3, 4}, NAN);
    EXPECT_EQ(verify(gemm, *plan).fault.value().origin, origin);
    EXPECT_EQ(graph().fault.value().origin, origin);
    put(operand, data, {0, 3, 4}, 1);
    const Outcome cured = graph();
    EXPECT_TRUE(!cured.fault && std::isfinite(cured.progress.largest.a));
  }
}

TEST_F(Weights, AFaultInASmallRowIsCaught) {
  const Problem p = layer(32);
  const auto workload = must(measure::Workload::create(machine(), p));
  const Gemm gemm{p, workload.operands(0)};
  const auto plan = must(choose(p, limits(), "general")).plan;
  for (int term = 0; term < p.k; ++term) put(p.a, gemm.operands.a, {0, 9, term}, 0x1p-12);
  const measure::Buffer wrong = must(machine().allocate(16));
  put(matrix(p.d.type, 1, false), wrong.get(), {}, 0.25);
  // Other tests may have used up the shared pool's time for small rows.
  const auto fresh = must(GpuCheckPool::create(*machine().gpu(), {}));
  Replayed right_graph(gemm, *plan, nullptr, nullptr, *fresh);
  Replayed wrong_graph(gemm, *plan, address_of(p.d, gemm.operands.d, {0, 9, 3}), wrong.get(),
                       *fresh);
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(right_graph().is_clean());
  EXPECT_TRUE(wrong_graph().fault);
}

// Its blocks wait for each other, which must not hang where only a few of them fit at once.
TEST_F(Weights, AShortCheckEndsBesideACotenant) {
  const Problem p = layer(64);
  const auto workload = must(measure::Workload::create(machine(), p));
  const Gemm gemm{p, workload.operands(0)};
  const auto plan = must(choose(p, limits(), "general")).plan;
  const measure::Buffer wrong = must(machine().allocate(16));
  put(matrix(p.d.type, 1, false), wrong.get(), {}, 4096);
  Replayed right_graph(gemm, *plan);
  Replayed wrong_graph(gemm, *plan, address_of(p.d, gemm.operands.d, {0, 9, 3}), wrong.get());
  EXPECT_TRUE(right_graph().is_clean() && wrong_graph().fault);
  const int sms = machine().gpu()->properties().sm_count;
  must(must(measure::Cotenant::create(machine(), {sms - 2}))->during([&] {
    for (int call = 0; call < 5; ++call)
      EXPECT_TRUE(right_graph().is_clean() && wrong_graph().fault);
    return Status();
  }));
}

TEST_F(Weights, ActivationsThatAnotherStreamWritesAreNoWrongResult) {
  for (const int tokens : {8, 4096}) {
    const Problem p = layer(tokens);
    const auto workload = must(measure::Workload::create(machine(), p));
    const Gemm gemm{p, workload.operands(0)};
    const auto plan = must(choose(p, limits(), "general")).plan;
    settle(gemm, *plan);
    const Outcome outcome =
        verify(gemm, *plan, [&](const Plan& right, const LaunchContext& launch) {
          put(p.b, gemm.operands.b, {0, 5, 6}, 64);
          must(right.run(gemm.operands, launch));
          put(p.b, gemm.operands.b, {0, 5, 6}, 128);
        });
    EXPECT_NE(outcome.weights, WeightMode::read);
    EXPECT_TRUE(outcome.progress.changed && !outcome.fault) << tokens << " tokens";
  }
}

}  // namespace
}  // namespace tg::testing
