// Tests the checks of products whose checksums do not fit in the checks' memory.
#include <cmath>
#include <deque>

#include "bench/case.h"
#include "gpu/verifying.h"
#include "measure/workload.h"

namespace tg::testing {
namespace {

class Slices : public Verifying {
 protected:
  // It has 300 kB for the f32 checksums, and 450 kB for those in f64.
  static GpuCheckPool& small_pool() {
    static GpuCheckPool& pool =
        *must(GpuCheckPool::create(*machine().gpu(), {.device_bytes = 11 * kMiB})).release();
    return pool;
  }

  static Outcome verify_in_slices(const Gemm& gemm, const Plan& plan, const Runner& run = nullptr,
                                  bool repair = false) {
    return verify(gemm, plan, run, {.repair = repair, .may_overlap = true}, small_pool());
  }

  static Runner spoiling(const Gemm& gemm, const Position& at, double error) {
    return [&gemm, at, error](const Plan& plan, const LaunchContext& launch) {
      must(plan.run(gemm.operands, launch));
      const Operand& d = gemm.problem.d;
      put(d, gemm.operands.d, at, get(d, gemm.operands.d, at) + error);
    };
  }

  // One side or the batch is too long for small_pool(), and the others are short.
  static Spec with_one_long_axis(Random& random, Spec spec, int multiple) {
    for (int64_t* side : {&spec.m, &spec.n, &spec.k})
      *side = round_up(random.between(4, 16), multiple);
    spec.batch = 1;
    int64_t* const axis = random.pick({&spec.m, &spec.n, &spec.k, &spec.batch});
    *axis = axis == &spec.batch ? random.between(5000, 6000)
                                : round_up(random.between(40'000, 90'000), multiple);
    return spec;
  }

  static void expect_clean_and_a_fault_caught(Random& random, const Spec& spec, const Gemm& gemm,
                                              const Plan& plan) {
    // A plan with fused checks has its stores checked only in its first runs.
    const Position at = any_position_in(random, spec);
    const double error = is_integer(spec.d.type) ? 1 : 30'000;
    const Fault fault = verify_in_slices(gemm, plan, spoiling(gemm, at, error)).fault.value();
    EXPECT_EQ(std::tuple(fault.kind, fault.at.batch, fault.at.row, fault.at.col),
              std::tuple(Kind::wrong_result, at.batch, at.row, at.col));
    // The later calls also show that the vectors were left as zeros.
    for (int call = 0; call < 3; ++call) EXPECT_TRUE(verify_in_slices(gemm, plan).is_clean());
  }
};

TEST_F(Slices, EveryLayoutPassesAndItsFaultsAreCaught) {
  check_property({.seed = 71, .cases = thinned(150)}, [&](Random& random) {
    Spec spec = any_real_spec(random);
    // A C that the call may overwrite cannot be summed after it.
    spec.in_place = false;
    spec.device_scalars = spec.device_scalars && spec.beta != 0;
    spec.activation = Activation::none;
    spec.bias = {};
    spec = with_one_long_axis(random, spec, random.pick({1, 8}));
    if (spec.batch > 1 && is_fp8(spec.a.type)) spec.scale_a = spec.scale_b = per_tensor(Type::f32);
    if (!spec.d.row_major && random.one_in(2)) spec.bias = per_row(Type::f32);
    Trial trial(machine(), spec);
    const auto plan = any_plan(trial.gemm().problem, random);
    expect_clean_and_a_fault_caught(random, spec, trial.gemm(), *plan);
  });
}

TEST_F(Slices, WideAndIntegerTypesPassAndTheirFaultsAreCaught) {
  check_property({.seed = 72, .cases = thinned(100)}, [&](Random& random) {
    const Type type = random.pick({Type::f64, Type::c64, Type::c128, Type::i8});
    Spec spec = with_one_long_axis(random, Spec::of(type, 1, 1, 1), 8);
    for (Storage* storage : {&spec.a, &spec.b, &spec.d}) storage->row_major = random.one_in(2);
    spec.beta = random.pick({0, 2});
    Trial trial(machine(), spec);
    const auto plan = must(choose(trial.gemm().problem, limits(), "general")).plan;
    expect_clean_and_a_fault_caught(random, spec, trial.gemm(), *plan);
  });
}

TEST_F(Slices, RandomDataPassesAndASmallErrorIsCaughtAndRepaired) {
  for (const auto& [type, n, k, error] :
       {std::tuple(Type::bf16, 100'000, 64, 4.0), std::tuple(Type::f32, 100'000, 64, 0.02),
        std::tuple(Type::f64, 100'000, 64, 1e-9), std::tuple(Type::f64, 64, 100'000, 0.01)}) {
    SCOPED_TRACE(text("{} {}", info(type).name, shape_text(64, n, k, 1)));
    const Problem p = bench::Case{.m = 64, .n = n, .k = k, .type = type}.problem(Memory::device);
    const auto workload = must(measure::Workload::create(machine(), p));
    const Gemm gemm{p, workload.operands(0)};
    const auto plan = must(choose(p, limits(), "general")).plan;
    for (int call = 0; call < 20; ++call) EXPECT_TRUE(verify_in_slices(gemm, *plan).is_clean());
    const Position at{0, 63, n - 1};
    const double right = get(p.d, gemm.operands.d, at);
    EXPECT_EQ(verify_in_slices(gemm, *plan, spoiling(gemm, at, error), true).progress.repairs, 1U);
    EXPECT_NEAR(get(p.d, gemm.operands.d, at), right, error / 8);
  }
}

TEST_F(Slices, ANanIsTracedAndARewrittenInputIsNoWrongResult) {
  for (const Type type : {Type::bf16, Type::f64}) {
    Trial trial(machine(), Spec::of(type, 16, 50'000, 8));
    const Gemm& gemm = trial.gemm();
    const auto& [p, operands] = gemm;
    const auto plan = must(choose(p, limits(), "general")).plan;
    const Outcome raced =
        verify_in_slices(gemm, *plan, [&](const Plan& right, const LaunchContext& launch) {
          must(right.run(gemm.operands, launch));
          for (int i = 0; i < 16 * 8; ++i)
            put(gemm.problem.a, gemm.operands.a, {0, i % 16, i / 16}, 7);
        });
    EXPECT_TRUE(raced.progress.changed && !raced.fault) << info(type).name;

    put(p.b, operands.b, {0, 2, 49'000}, NAN);
    const Fault fault = verify_in_slices(gemm, *plan).fault.value();
    EXPECT_EQ(std::tuple(fault.kind, fault.origin, fault.at.col),
              std::tuple(Kind::nan, Origin::b, 49'000));
  }
}

TEST_F(Slices, EveryReplayIsCheckedUntilTheGraphsHaveAllTheMemory) {
  Trial trial(machine(), Spec::of(Type::f32, 16, 50'000, 8));
  const Gemm& gemm = trial.gemm();
  const auto plan = must(choose(gemm.problem, limits(), "general")).plan;
  const auto own_pool = must(GpuCheckPool::create(*machine().gpu(), {.device_bytes = 11 * kMiB}));
  const measure::Buffer wrong = must(machine().allocate(sizeof(float)));
  constexpr float kWrong = 30'000;
  must(machine().copy(wrong.get(), &kWrong, sizeof kWrong));
  Replayed right(gemm, *plan, nullptr, nullptr, *own_pool);
  Replayed spoilt(gemm, *plan, address_of(gemm.problem.d, gemm.operands.d, {0, 3, 41'234}),
                  wrong.get(), *own_pool);
  for (int replay = 0; replay < 5; ++replay) {
    EXPECT_TRUE(right().is_clean());
    EXPECT_EQ(spoilt().fault.value().at.col, 41'234);
  }
  std::deque<Replayed> more;
  for (int graph = 0; graph < 6; ++graph)
    more.emplace_back(gemm, *plan, nullptr, nullptr, *own_pool);
  const Outcome without_memory = more.back()();
  EXPECT_TRUE(without_memory.progress.partial && !without_memory.fault);
  EXPECT_TRUE(right().is_clean());
}

}  // namespace
}  // namespace tg::testing
